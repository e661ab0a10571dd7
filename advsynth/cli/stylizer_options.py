"""The options that give a recipe's stylisers their files."""

from typing import TYPE_CHECKING, Annotated

from advsynth.cli.options import panel

if TYPE_CHECKING:
    from advsynth.recipes import Recipe

option = panel("Learned stylisers")

FEATURES_HELP = "A timm VGG or ResNet, by hub id or folder. Default: VGG19."
_EACH = " With several stylisers, repeat it as CONDITION=VALUE."

StylesOption = Annotated[list[str] | None, option("--styles", "DIR", "Images of real weather." + _EACH)]
GeneratorOption = Annotated[list[str] | None, option("--generator", "FILE", "A CycleGAN generator or its run." + _EACH)]
FeaturesOption = Annotated[list[str] | None, option("--features", "NAME", FEATURES_HELP)]
FastOption = Annotated[bool, option("--fast", None, "Optimise a small copy, and keep the image's detail.")]
ShareStylesOption = Annotated[bool, option("--share-styles", None, "Let every split draw from all the styles.")]


def fitted(recipe: "Recipe", conditions: list[str] | None = None, **given: list[str] | bool | None) -> "Recipe":
    """The recipe with only `conditions`, and with the options that were given."""
    from advsynth.recipes import select_conditions, set_stylizers

    recipe = select_conditions(recipe, conditions) if conditions else recipe
    for key, values in given.items():
        if isinstance(values, list):
            for text in values:
                name, equals, value = text.partition("=")
                own = equals and name in recipe.conditions
                recipe = set_stylizers(recipe, name if own else None, **{key: value if own else text})
        elif values:
            recipe = set_stylizers(recipe, None, **{key: values})
    return recipe
