"""`advsynth card`."""

from pathlib import Path
from typing import Annotated

from advsynth.cli import console
from advsynth.cli.options import OutputArgument, panel

_option = panel("Publication (stored for later runs; an empty value removes one)")


def command(
    out: OutputArgument = Path(),
    url: Annotated[str | None, _option("--url", "URL", "The dataset's web page.")] = None,
    creator: Annotated[list[str] | None, _option("--creator", "NAME", "A person who made it. Repeatable.")] = None,
    organization: Annotated[
        list[str] | None, _option("--organization", "NAME", "An organisation that made it. Repeatable.")
    ] = None,
    date_published: Annotated[str | None, _option("--date-published", "YYYY-MM-DD", "When it is published.")] = None,
    licence: Annotated[
        str | None,
        _option("--license", "LICENSE", "A hub id such as cc-by-4.0, a name or a URL. Default: the source's."),
    ] = None,
) -> None:
    """Write a dataset's Hugging Face card and Croissant file again, with the details for publishing it."""
    from advsynth.reports.card import update_card

    result = update_card(
        out, url=url, creators=creator, organizations=organization, date_published=date_published, license=licence
    )
    console.out.print(f"Wrote {out / 'README.md'}, {out / 'croissant.json'} and the pictures in {out / 'card'}")
    console.print_notes(result.notes)
    if result.missing:
        console.warn(f"Croissant also requires {', '.join(result.missing)}; give {', '.join(result.missing.values())}")
