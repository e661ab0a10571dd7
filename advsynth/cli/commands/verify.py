"""`advsynth verify`."""

from pathlib import Path
from typing import Annotated

from advsynth.cli import options, printing
from advsynth.cli.recipe_options import StylizerFilesGroup, adapted_recipe
from advsynth.errors import InputError
from advsynth.reports.formatting import counted

_MOST_SHOWN = 50


def command(
    out: options.OutputArgument = Path(),
    source: Annotated[Path | None, options.reading("SRC", "Also render again from this source, and compare.")] = None,
    image: Annotated[list[str] | None, options.reading("FILE_NAME", "Render only this one again. Repeatable.")] = None,
    limit: Annotated[int | None, options.reading("N", "Render at most this many again.", min=1)] = None,
    depth: Annotated[str | None, options.reading("SOURCE", "Depth maps or a model outside the source.")] = None,
    *,
    files: StylizerFilesGroup,
) -> None:
    """Check a dataset's hashes and labels. With --source, also render its images again from their records."""
    if source is None and (image or limit or depth or files):
        raise InputError("rendering again needs the dataset's source: give --source")
    from advsynth.synthesis import rerender, verify

    with printing.progress() as report:
        verdict = verify(out, report)
    held = f"{counted(verdict.images, 'image')}, {counted(verdict.annotations, 'label')}"
    printing.out.print(f"Checked {counted(verdict.files, 'file')}: {held}.")
    _print(verdict.faults)
    differing = []
    if source is not None:
        recipe = adapted_recipe(out / "recipe.yaml", files) if files else None
        with printing.progress() as report:
            replays = rerender(out, source, image or (), limit=limit, depth=depth, recipe=recipe, on_progress=report)
            faults = {replay.file_name: replay.fault for replay in replays}
        differing = [f"images/{name}: {fault}" for name, fault in faults.items() if fault]
        printing.out.print(f"Rendered again: {len(faults) - len(differing):,} of {len(faults):,} match their records.")
        _print(differing)
    if verdict.faults:
        printing.out.print(
            "The command that made it writes missing files again, and changed ones too with --overwrite."
        )
    printing.exit_if_faults(verdict.faults or differing)
    printing.out.print("No faults.")


def _print(faults: list[str]) -> None:
    for fault in faults[:_MOST_SHOWN]:
        printing.out.print(f"  {fault}")
    if len(faults) > _MOST_SHOWN:
        printing.out.print(f"  and {len(faults) - _MOST_SHOWN:,} more")
