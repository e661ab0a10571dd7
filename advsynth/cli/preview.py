"""`advsynth preview`."""

from pathlib import Path
from typing import Annotated

import typer

from advsynth.cli import console, depth_options, stylizer_options
from advsynth.cli.weather_options import PlainOption


def command(
    src: Annotated[Path, typer.Argument(help="A dataset, a folder of images or one image.")] = Path(),
    out: Annotated[Path, typer.Option(metavar="PATH", help="A .jpg or .png file, or a folder.")] = Path(
        "advsynth-preview"
    ),
    preset: Annotated[str, typer.Option(metavar="NAME|FILE", help="Whose conditions to show.")] = "robustness",
    images: Annotated[int, typer.Option(min=1, metavar="N", help="How many photographs.")] = 2,
    seed: Annotated[int, typer.Option(metavar="N", help="Chooses the photographs and the draws.")] = 0,
    plain: PlainOption = False,
    condition: stylizer_options.ConditionOption = None,
    styles: stylizer_options.StylesOption = None,
    generator: stylizer_options.GeneratorOption = None,
    features: stylizer_options.FeaturesOption = None,
    fast: stylizer_options.FastOption = False,
    depth: depth_options.DepthOption = "auto",
    depth_unit: depth_options.DepthUnitOption = None,
    device: depth_options.DeviceOption = "auto",
    camera_height: depth_options.CameraHeightOption = None,
    camera_pitch: depth_options.CameraPitchOption = None,
    fov: depth_options.FovOption = None,
    object_size: depth_options.ObjectSizeOption = None,
    near: depth_options.NearOption = None,
    far: depth_options.FarOption = None,
) -> None:
    """Draw a contact sheet: a few photographs with their boxes, their depth, and several strengths of weather."""
    from advsynth.datasets import problem_report, read_dataset
    from advsynth.recipes import load_recipe
    from advsynth.synthesis.preview import write_preview

    recipe = stylizer_options.fitted(
        load_recipe(preset), condition, styles=styles, generator=generator, features=features, fast=fast
    )
    settings = depth_options.depth_settings(
        depth, depth_unit, device, camera_height, camera_pitch, fov, object_size, near, far
    )
    dataset = read_dataset(src)
    for line in problem_report(dataset.problems):
        console.err.print(line)
    with console.progress() as on_progress:
        preview = write_preview(
            dataset, out, recipe, settings, images=images, seed=seed, plain=plain, on_progress=on_progress
        )
    for reason in preview.skipped:
        console.warn(f"skipped {reason}")
    console.out.print(f"Wrote {preview.path}, from {', '.join(preview.shown)}")
