"""`advsynth enhance`: restore the images of a dataset and keep its labels."""

from pathlib import Path
from typing import Annotated

import typer

from advsynth.cli import console, options
from advsynth.cli import model_options as shared
from advsynth.reports.formatting import counted

_COLUMNS = (("input_psnr", 2), ("psnr", 2), ("input_ssim", 3), ("ssim", 3))


def command(
    model: Annotated[str, options.panel("Model")("--model", "MODEL", shared.ENHANCER_HELP)],
    src: options.SourceArgument = Path(),
    clear: Annotated[
        Path | None,
        options.reading("--clear", "SRC", "The same images without weather, for PSNR and SSIM. Default: SRC's own."),
    ] = None,
    split: Annotated[str, options.reading("--split", "NAME", "Only this split, or all.")] = "all",
    condition: options.ConditionOption = None,
    limit: options.LimitOption = None,
    include_trained: shared.IncludeTrainedOption = False,
    orientation: options.OrientationOption = "auto",
    out: Annotated[Path | None, options.out_option("For the restored dataset. Default: advsynth-enhanced.")] = None,
    overwrite: options.OverwriteOption = False,
    image_format: options.ImageFormatOption = "jpg",
    as_json: options.JsonOption = False,
    device: options.DeviceOption = "auto",
) -> None:
    """Take haze, rain or snow out of a dataset's images, keep its labels, and report PSNR and SSIM."""
    from advsynth.evaluation.enhancing import enhance

    with console.progress(resumes=True) as on_progress:
        result = enhance(
            src,
            model,
            out,
            clear=clear,
            split=split,
            conditions=condition,
            limit=limit,
            include_trained=include_trained,
            image_format=image_format,
            orientation=orientation,
            overwrite=overwrite,
            device=device,
            on_progress=on_progress,
        )
    report = result.report
    console.print_notes(result.notes)
    shared.warn_of_unscored(report, report["problems"])
    if as_json:
        console.print_json(report)
    else:
        reused = f", {result.reused:,} of them from an earlier run" if result.reused else ""
        console.out.print(f"{result.out} holds {counted(report['images'], 'restored image')}{reused}.")
        if report["quality"]:
            rows = [
                [name, *(f"{row[key]:.{digits}f}" for key, digits in _COLUMNS)]
                for name, row in report["quality"].items()
            ]
            console.print_table(
                ["", "input\nPSNR dB", "restored\nPSNR dB", "input\nSSIM", "restored\nSSIM"], {"": rows}
            )
            console.out.print(f"Means over the {counted(report['paired_images'], 'image')} with a clear pair.")
        elif not report["left_out_as_trained"]:
            console.out.print("No image has a clear pair, so none is scored; --clear names them.")
    if report["skipped"]:
        raise typer.Exit(console.FAULTS_STATUS)
