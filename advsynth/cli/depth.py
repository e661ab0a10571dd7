"""`advsynth depth`: work out depth ahead of time, and export it."""

import statistics
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from advsynth.cli import console, options
from advsynth.cli.depth_options import depth_settings
from advsynth.errors import InputError
from advsynth.reports.words import counted

if TYPE_CHECKING:
    from advsynth.depth import DepthProvider, DepthSettings
    from advsynth.depth.prepare import DepthResult

_SCALE_SOURCES = {
    "measured": "measured",
    "camera": "from the camera's height",
    "objects": "from the sizes of labelled objects",
    "assumed": "assumed",
}


@options.with_groups(settings=depth_settings)
def command(
    src: options.SourceArgument = Path(),
    limit: options.LimitOption = None,
    orientation: options.OrientationOption = "auto",
    out: Annotated[
        Path | None, options.out_option("Also write the maps here, as .npy in metres, for --depth DIR or other tools.")
    ] = None,
    previews: Annotated[
        bool, options.writing("--previews", None, "With --out, write each image beside its depth in colour.")
    ] = False,
    workers: options.WorkersOption = None,
    *,
    settings: "DepthSettings",
) -> None:
    """Cache every image's depth for later runs, say where its metres came from, and export it if asked."""
    from advsynth.datasets import read_dataset
    from advsynth.depth import DepthProvider
    from advsynth.depth.export import start_export
    from advsynth.depth.prepare import fill_cache
    from advsynth.synthesis.pool import default_workers

    if previews and out is None:
        raise InputError("--previews needs --out, a folder to write them to")
    dataset = read_dataset(src, orientation=orientation)
    provider = DepthProvider(dataset, settings)
    export = start_export(out, dataset, provider, previews=previews) if out else None
    with console.progress(resumes=True) as on_progress:
        outcomes = fill_cache(
            provider,
            dataset.images[:limit],
            workers=workers or default_workers(),
            export=export,
            on_progress=on_progress,
        )

    _summarise(provider, [outcome for outcome in outcomes if not outcome.problem])
    if out:
        console.out.print(f"Maps are in {out}; read them back with --depth {out}")
    console.print_problems(problem for problem in dataset.problems if not problem.whole_image)
    skipped = [f"{problem.where}: {problem.kind}" for problem in dataset.skipped]
    skipped += [outcome.problem for outcome in outcomes if outcome.problem]
    console.warn_of_skipped(skipped)
    if skipped:
        raise typer.Exit(console.FAULTS_STATUS)


def _summarise(provider: "DepthProvider", outcomes: list["DepthResult"]) -> None:
    about = provider.describe()
    origin = about["source"] + (f" (unit: {about['unit']})" if about["unit"] else "")
    if about["model"]:
        origin += f" {about['model']} (licence: {about['licence'] or 'not stated'})"
    console.out.print(f"Depth for {counted(len(outcomes), 'image')} from {origin}, cached in {provider.cache.folder}")
    for scale_source, words in _SCALE_SOURCES.items():
        group = [outcome for outcome in outcomes if outcome.scale_source == scale_source]
        medians = [outcome.median_m for outcome in group if outcome.median_m]
        if group:
            typical = f", median distance {statistics.median(medians):,.1f} m" if medians else ""
            console.out.print(f"  metres {words}: {counted(len(group), 'image')}{typical}")
    if any(outcome.scale_source == "assumed" for outcome in outcomes):
        console.out.print("Where metres are assumed, so is visibility. --camera-height or --object-size fixes them.")
