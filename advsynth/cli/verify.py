"""`advsynth verify`."""

from pathlib import Path
from typing import Annotated

import typer

from advsynth.cli import console, options, stylizer_options
from advsynth.errors import InputError
from advsynth.reports.formatting import counted

_MOST_SHOWN = 50


def command(
    out: options.OutputArgument = Path(),
    source: Annotated[
        Path | None, options.reading("--source", "SRC", "Also render the images again from this source, and compare.")
    ] = None,
    image: Annotated[
        list[str] | None, options.reading("--image", "FILE_NAME", "Render only this one again. Repeatable.")
    ] = None,
    limit: Annotated[int | None, options.reading("--limit", "N", "Render at most this many again.", min=1)] = None,
    depth: Annotated[
        str | None, options.reading("--depth", "SOURCE", "The depth maps or model, if they lie outside the source.")
    ] = None,
    styles: stylizer_options.StylesOption = None,
    generator: stylizer_options.GeneratorOption = None,
    features: stylizer_options.FeaturesOption = None,
) -> None:
    """Check a dataset's hashes and labels. With --source, also render its images again from their records."""
    if source is None and (image or limit or depth or styles or generator or features):
        raise InputError("rendering again needs the dataset's source: give --source")
    from advsynth.recipes import load_recipe
    from advsynth.synthesis import rerender, verify

    with console.progress() as report:
        verdict = verify(out, report)
    held = f"{counted(verdict.images, 'image')}, {counted(verdict.annotations, 'label')}"
    console.out.print(f"Checked {counted(verdict.files, 'file')}: {held}.")
    _print(verdict.faults)
    differing = []
    if source is not None:
        recipe = None
        if styles or generator or features:
            recipe = stylizer_options.fitted(
                load_recipe(out / "recipe.yaml"), styles=styles, generator=generator, features=features
            )
        with console.progress() as report:
            replays = rerender(out, source, image or (), limit=limit, depth=depth, recipe=recipe, on_progress=report)
            faults = {replay.file_name: replay.fault for replay in replays}
        differing = [f"images/{name}: {fault}" for name, fault in faults.items() if fault]
        console.out.print(f"Rendered again: {len(faults) - len(differing):,} of {len(faults):,} match their records.")
        _print(differing)
    if verdict.faults:
        console.out.print("The command that made it writes missing files again, and changed ones too with --overwrite.")
    if verdict.faults or differing:
        raise typer.Exit(console.FAULTS_STATUS)
    console.out.print("No faults.")


def _print(faults: list[str]) -> None:
    for fault in faults[:_MOST_SHOWN]:
        console.out.print(f"  {fault}")
    if len(faults) > _MOST_SHOWN:
        console.out.print(f"  and {len(faults) - _MOST_SHOWN:,} more")
