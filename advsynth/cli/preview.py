"""`advsynth preview`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from advsynth.cli import console, options, stylizer_options
from advsynth.cli.depth_options import depth_settings
from advsynth.cli.weather_options import PlainOption

if TYPE_CHECKING:
    from advsynth.depth import DepthSettings


@options.with_groups(settings=depth_settings)
def command(
    src: options.SourceArgument = Path(),
    preset: options.PresetOption = "robustness",
    condition: options.ConditionOption = None,
    images: Annotated[int, options.reading("--images", "N", "How many images to show.", "--limit", min=1)] = 2,
    orientation: options.OrientationOption = "auto",
    out: Annotated[
        Path | None,
        options.out_option("A .jpg or .png file, or a folder. Default: advsynth-preview, numbered.", "PATH"),
    ] = None,
    overwrite: options.OverwriteOption = False,
    plain: PlainOption = False,
    seed: options.SeedOption = 0,
    styles: stylizer_options.StylesOption = None,
    generator: stylizer_options.GeneratorOption = None,
    features: stylizer_options.FeaturesOption = None,
    fast: stylizer_options.FastOption = False,
    *,
    settings: "DepthSettings",
) -> None:
    """Draw a contact sheet: a few images with their boxes, their depth, and several strengths of weather."""
    from advsynth.datasets import read_dataset
    from advsynth.recipes import load_recipe
    from advsynth.synthesis.preview import write_preview

    recipe = stylizer_options.fitted(
        load_recipe(preset), condition, styles=styles, generator=generator, features=features, fast=fast
    )
    dataset = read_dataset(src, orientation=orientation)
    console.print_problems(dataset.problems)
    with console.progress() as on_progress:
        preview = write_preview(
            dataset,
            out,
            recipe,
            settings,
            images=images,
            seed=seed,
            plain=plain,
            overwrite=overwrite,
            on_progress=on_progress,
        )
    console.print_notes(preview.notes)
    console.warn_of_skipped(preview.skipped)
    console.out.print(f"Wrote {preview.path}, from {', '.join(preview.shown)}")
