"""The options of the commands that write datasets, and the run that follows from them."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from advsynth.cli import depth_options, run_summary
from advsynth.cli.console import err, progress
from advsynth.errors import InputError

if TYPE_CHECKING:
    from advsynth.recipes import Recipe

_INTERRUPTED = 130


def _output(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Output")


def _running(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Running")


def writes_dataset(make_recipe: Callable[..., "Recipe"]) -> Callable[..., None]:
    """Turn a function from a command's own options to a recipe into a command that also has all the shared options."""
    own = inspect.signature(make_recipe).parameters
    shared = list(inspect.signature(_run).parameters.values())[1:]

    def command(**values: Any) -> None:
        recipe = make_recipe(**{name: values.pop(name) for name in own})
        _run(recipe, **values)

    # Typer has no shared options, but it reads them from a signature.
    parameters = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in (*own.values(), *shared)]
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    command.__doc__ = make_recipe.__doc__
    return command


def _run(
    recipe: "Recipe",
    src: Annotated[
        Path,
        typer.Argument(metavar="SRC", help="A dataset folder, an annotation file, a folder of images or one image."),
    ] = Path(),
    out: Annotated[
        Path | None, _output("--out", "DIR", "By default advsynth-PRESET, numbered if that holds another run.")
    ] = None,
    overwrite: Annotated[bool, _output("--overwrite", None, "Replace another run of advsynth in the folder.")] = False,
    seed: Annotated[int, _output("--seed", "N", "The same seed gives the same bytes.")] = 0,
    variants: Annotated[int | None, _output("--variants", "N", "How many draws of each image.")] = None,
    splits: Annotated[
        str | None, _output("--splits", "8:1:1", "Weights of train, val and test, for a source with no splits.")
    ] = None,
    group_by: Annotated[
        str | None, _output("--group-by", "RULE", "What new splits keep together: folder, field:NAME or regex:PATTERN.")
    ] = None,
    label_format: Annotated[str, _output("--format", "FORMAT", "coco, or yolo for YOLO labels as well.")] = "coco",
    image_format: Annotated[str, _output("--image-format", "FORMAT", "jpg, png or webp.")] = "jpg",
    layers: Annotated[
        bool, _output("--layers", None, "Also write transmission, particles, relit scene, airlight and depth.")
    ] = False,
    invisible: Annotated[
        str, _output("--invisible", "POLICY", "keep, ignore or drop the labels of objects that the weather erased.")
    ] = "keep",
    orientation: Annotated[
        str, _output("--orientation", "POLICY", "Which way up the labels were drawn: auto, exif, stored or ignore.")
    ] = "auto",
    depth: depth_options.DepthOption = "auto",
    depth_unit: depth_options.DepthUnitOption = None,
    camera_height: depth_options.CameraHeightOption = None,
    camera_pitch: depth_options.CameraPitchOption = None,
    fov: depth_options.FovOption = None,
    object_size: depth_options.ObjectSizeOption = None,
    near: depth_options.NearOption = None,
    far: depth_options.FarOption = None,
    limit: Annotated[int | None, _running("--limit", "N", "Use only N photographs; a full run can follow.")] = None,
    dry_run: Annotated[bool, _running("--dry-run", None, "Forecast images, time and disk. Write nothing.")] = False,
    workers: Annotated[int | None, _running("--workers", "N", "Processes; by default one a core.")] = None,
    cluster: Annotated[str | None, _running("--cluster", "ADDRESS", "Run on this Dask scheduler's workers.")] = None,
    backend: Annotated[str, _running("--backend", "NAME", "numba, or torch to render on --device.")] = "numba",
    device: depth_options.DeviceOption = "auto",
) -> None:
    from advsynth.recipes import load_recipe
    from advsynth.synthesis import forecast, generate

    changes = {"variants": variants, "splits": _splits(splits), "group_by": group_by}
    recipe = load_recipe(recipe.to_record() | {key: value for key, value in changes.items() if value is not None})
    shared: dict[str, Any] = {
        "depth": depth_options.depth_settings(
            depth, depth_unit, device, camera_height, camera_pitch, fov, object_size, near, far
        ),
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
        with progress() as report:
            expected = forecast(src, recipe, on_progress=report, **shared)
        run_summary.print_forecast(expected, out or Path())
        return
    try:
        with progress() as report:
            result = generate(src, recipe, out, cluster=cluster, overwrite=overwrite, on_progress=report, **shared)
    except KeyboardInterrupt:
        err.print("Stopped. The same command resumes.")
        raise typer.Exit(_INTERRUPTED) from None
    run_summary.print_result(result, invisible.lower())
    if result.skipped:
        raise typer.Exit(1)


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
