"""`advsynth generate`."""

from typing import Annotated, Any

import typer

from advsynth.cli.run_options import writes_dataset


@writes_dataset
def command(
    preset: Annotated[str, typer.Option(metavar="NAME|FILE", help="One of `advsynth presets`, or a recipe's file.")],
) -> Any:
    """Write a labelled dataset from a preset or a recipe of your own."""
    from advsynth.recipes import load_recipe

    return load_recipe(preset)
