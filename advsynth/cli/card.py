"""`advsynth card`."""

from pathlib import Path
from typing import Annotated

import typer

from advsynth.cli import console


def command(out: Annotated[Path, typer.Argument(help="A folder that advsynth wrote.")] = Path()) -> None:
    """Write an output's Hugging Face card and Croissant file again, from what the folder holds."""
    from advsynth.reports.card import write_card

    write_card(out)
    console.out.print(f"Wrote {out / 'README.md'}, {out / 'croissant.json'} and the pictures in {out / 'card'}")
