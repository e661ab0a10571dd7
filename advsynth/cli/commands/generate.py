"""`advsynth generate`."""

from typing import Any

from advsynth.cli.dataset_options import writes_dataset
from advsynth.cli.options import ConditionOption, PresetOption
from advsynth.cli.recipe_options import FastOption, PlainOption, ShareStylesOption, StylizerFilesGroup, adapted_recipe


@writes_dataset
def command(
    preset: PresetOption,
    files: StylizerFilesGroup,
    conditions: ConditionOption = None,
    plain: PlainOption = False,
    fast: FastOption = False,
    share_styles: ShareStylesOption = False,
) -> Any:
    """Write a labelled dataset from a preset or a recipe of your own."""
    from advsynth.recipes import bare_laws

    recipe = adapted_recipe(preset, files, conditions, fast=fast, share_styles=share_styles)
    return bare_laws(recipe) if plain else recipe
