"""`advsynth depth`: work out depth ahead of time, and export it."""

import statistics
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from advsynth.cli import options, printing
from advsynth.cli.depth_options import DepthGroup
from advsynth.errors import InputError
from advsynth.reports.formatting import counted

if TYPE_CHECKING:
    from advsynth.depth import DepthProvider
    from advsynth.depth.prepare import DepthResult

_SCALE_SOURCES = {
    "measured": "measured",
    "camera": "from the camera's height",
    "objects": "from the sizes of labelled objects",
    "assumed": "assumed",
}


def command(
    src: options.SourceArgument = Path(),
    limit: options.LimitOption = None,
    orientation: options.OrientationOption = "auto",
    out: Annotated[Path | None, options.out_option("the maps, as .npy in metres, for --depth DIR", "none")] = None,
    previews: Annotated[bool, options.writing.switch("--previews", "Also write depth in colour to --out.")] = False,
    overwrite: options.OverwriteOption = False,
    workers: options.WorkersOption = None,
    *,
    settings: DepthGroup,
) -> None:
    """Estimate and cache every image's depth, report its scale, and export it with --out."""
    from advsynth.datasets import read_dataset
    from advsynth.depth import DepthProvider
    from advsynth.depth.prepare import fill_cache, open_export
    from advsynth.runs import check_output, default_workers

    if previews and out is None:
        raise InputError("--previews needs --out, a folder to write them to")
    check_output(out, "depth")
    dataset = read_dataset(src, orientation=orientation)
    provider = DepthProvider(dataset, settings, exporting_to=out)
    claimed = open_export(out, dataset, provider, previews=previews, overwrite=overwrite) if out else nullcontext()
    with claimed as export, printing.progress(resumes=True) as on_progress:
        workers = workers or default_workers()
        results = fill_cache(provider, dataset.images[:limit], workers=workers, export=export, on_progress=on_progress)

    _summarise(provider, [result for result in results if not result.problem])
    if export:
        printing.warn(*export.directory.notes)
        printing.out.print(f"Maps are in {out}; read them back with --depth {out}")
    printing.print_problems(problem for problem in dataset.problems if not problem.whole_image)
    skipped = [f"{problem.where}: {problem.kind}" for problem in dataset.skipped]
    skipped += [result.problem for result in results if result.problem]
    printing.warn_of_skipped(skipped)
    printing.exit_if_faults(skipped)


def _summarise(provider: "DepthProvider", results: list["DepthResult"]) -> None:
    about = provider.describe()
    origin = about["source"] + (f" (unit: {about['unit']})" if about["unit"] else "")
    if about["model"]:
        origin += f" {about['model']} (licence: {about['licence'] or 'not stated'})"
    printing.out.print(f"Depth for {counted(len(results), 'image')} from {origin}, cached in {provider.cache.folder}")
    for scale_source, words in _SCALE_SOURCES.items():
        group = [result for result in results if result.scale_source == scale_source]
        medians = [result.median_m for result in group if result.median_m]
        if group:
            typical = f", median distance {statistics.median(medians):,.1f} m" if medians else ""
            printing.out.print(f"  Depth scale: {words} for {counted(len(group), 'image')}{typical}")
    if any(result.scale_source == "assumed" for result in results):
        printing.out.print("Where the scale is assumed, so is visibility. Give --camera-height or --object-size.")
