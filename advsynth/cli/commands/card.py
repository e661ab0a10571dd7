"""`advsynth card`."""

from pathlib import Path
from typing import Annotated

from advsynth.cli import printing
from advsynth.cli.options import OutputArgument, Panel

_option = Panel("Publication (stored for later runs; an empty value removes one)")


def command(
    out: OutputArgument = Path(),
    url: Annotated[str | None, _option("URL", "The dataset's web page.")] = None,
    creator: Annotated[list[str] | None, _option("NAME", "A person who made it. Repeatable.")] = None,
    organization: Annotated[list[str] | None, _option("NAME", "An organisation that made it. Repeatable.")] = None,
    date_published: Annotated[str | None, _option("YYYY-MM-DD", "When it is published.")] = None,
    license: Annotated[
        str | None, _option("LICENSE", "A hub id such as cc-by-4.0, a name or a URL. Default: the source's.")
    ] = None,
) -> None:
    """Write a dataset's Hugging Face card and Croissant file again, with the details for publishing it."""
    from advsynth.reports.card import update_card

    result = update_card(
        out, url=url, creators=creator, organizations=organization, date_published=date_published, license=license
    )
    printing.out.print(f"Wrote {out / 'README.md'}, {out / 'croissant.json'} and the pictures in {out / 'card'}")
    printing.warn(*result.notes)
    if result.missing:
        printing.warn(f"Croissant also requires {', '.join(result.missing)}; give {', '.join(result.missing.values())}")
