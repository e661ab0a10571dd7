"""The options of the commands that write datasets, and the run that follows from them."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from advsynth.cli import console, options, run_summary
from advsynth.cli.depth_options import depth_settings
from advsynth.cli.options import running, writing
from advsynth.errors import InputError

if TYPE_CHECKING:
    from advsynth.depth import DepthSettings
    from advsynth.recipes import Recipe


def writes_dataset(make_recipe: Callable[..., "Recipe"]) -> options.Command:
    """Turn a function from a command's own options to a recipe into a command that also has all the shared options."""
    command = options.with_groups(recipe=make_recipe, depth=depth_settings)(_run)
    command.__doc__ = make_recipe.__doc__
    return command


def _run(
    recipe: "Recipe",
    src: options.SourceArgument = Path(),
    limit: options.LimitOption = None,
    orientation: options.OrientationOption = "auto",
    out: Annotated[
        Path | None,
        options.out_option("Output folder; a stopped run there is resumed. Default: advsynth-PRESET, numbered."),
    ] = None,
    overwrite: options.OverwriteOption = False,
    variants: Annotated[int | None, writing("--variants", "N", "Random variants of each image.")] = None,
    splits: Annotated[
        str | None, writing("--splits", "8:1:1", "Weights of train, val and test, for a source with no splits.")
    ] = None,
    group_by: Annotated[
        str | None, writing("--group-by", "RULE", "What new splits keep together: folder, field:NAME or regex:PATTERN.")
    ] = None,
    label_format: Annotated[str, writing("--format", "FORMAT", "coco, or yolo for YOLO labels as well.")] = "coco",
    image_format: options.ImageFormatOption = "jpg",
    layers: Annotated[
        bool, writing("--layers", None, "Also write transmission, particles, relit scene, airlight and depth.")
    ] = False,
    invisible: Annotated[
        str, writing("--invisible", "POLICY", "keep, ignore or drop the labels of objects that the weather erased.")
    ] = "keep",
    seed: options.SeedOption = 0,
    dry_run: Annotated[bool, running("--dry-run", None, "Estimate images, time and disk. Write nothing.")] = False,
    workers: options.WorkersOption = None,
    cluster: Annotated[str | None, running("--cluster", "ADDRESS", "Run on this Dask scheduler's workers.")] = None,
    backend: Annotated[str, running("--backend", "NAME", "numba, or torch to render on --device.")] = "numba",
    *,
    depth: "DepthSettings",
) -> None:
    from advsynth.recipes import load_recipe
    from advsynth.synthesis import forecast, generate

    changes = {"variants": variants, "splits": _splits(splits), "group_by": group_by}
    recipe = load_recipe(recipe.to_record() | {key: value for key, value in changes.items() if value is not None})
    shared: dict[str, Any] = {
        "depth": depth,
        "limit": limit,
        "workers": workers,
        "seed": seed,
        "image_format": image_format,
        "format": label_format,
        "layers": layers,
        "invisible": invisible,
        "backend": backend,
        "orientation": orientation,
    }
    if dry_run:
        with console.progress() as report:
            expected = forecast(src, recipe, on_progress=report, **shared)
        run_summary.print_forecast(expected, out or Path())
        return
    with console.progress(resumes=True) as report:
        result = generate(src, recipe, out, cluster=cluster, overwrite=overwrite, on_progress=report, **shared)
    run_summary.print_result(result, invisible.lower())
    if result.skipped:
        raise typer.Exit(console.FAULTS_STATUS)


def _splits(text: str | None) -> dict[str, float] | None:
    if text is None:
        return None
    try:
        weights = [float(part) for part in text.replace(",", ":").replace("/", ":").split(":")]
    except ValueError:
        weights = []
    if len(weights) not in (2, 3):
        raise InputError(f"--splits takes the weights of train, val and test, as in 8:1:1 or 80:20, not {text!r}")
    return dict(zip(("train", "val", "test"), weights, strict=False))
