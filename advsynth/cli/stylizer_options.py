"""The options that give a recipe's stylisers their files."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from advsynth.recipes import Recipe


def option(flag: str, metavar: str | None, text: str) -> Any:
    """An option in the stylisers' panel."""
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Learned stylisers")


_EACH = " With several stylisers, repeat it as CONDITION=VALUE."

StylesOption = Annotated[list[str] | None, option("--styles", "DIR", "Photographs of real weather." + _EACH)]
GeneratorOption = Annotated[list[str] | None, option("--generator", "FILE", "A CycleGAN generator or its run." + _EACH)]
FeaturesOption = Annotated[
    list[str] | None, option("--features", "NAME", "A timm VGG or ResNet, by hub id or folder; by default VGG19.")
]
FastOption = Annotated[bool, option("--fast", None, "Optimise a small copy, and keep the photograph's detail.")]
ShareStylesOption = Annotated[bool, option("--share-styles", None, "Let every split draw from all the styles.")]
ConditionOption = Annotated[
    list[str] | None, typer.Option("--condition", metavar="NAME", help="Only this condition of the recipe. Repeatable.")
]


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
