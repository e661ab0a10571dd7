"""`advsynth generate`."""

from typing import Any

from advsynth.cli import options, stylizer_options
from advsynth.cli.run_options import writes_dataset
from advsynth.cli.weather_options import PlainOption


@writes_dataset
def command(
    preset: options.PresetOption,
    condition: options.ConditionOption = None,
    plain: PlainOption = False,
    styles: stylizer_options.StylesOption = None,
    generator: stylizer_options.GeneratorOption = None,
    features: stylizer_options.FeaturesOption = None,
    fast: stylizer_options.FastOption = False,
    share_styles: stylizer_options.ShareStylesOption = False,
) -> Any:
    """Write a labelled dataset from a preset or a recipe of your own."""
    from advsynth.recipes import bare_laws, load_recipe

    recipe = stylizer_options.fitted(
        load_recipe(preset),
        condition,
        styles=styles,
        generator=generator,
        features=features,
        fast=fast,
        share_styles=share_styles,
    )
    return bare_laws(recipe) if plain else recipe
