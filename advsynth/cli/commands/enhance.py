"""`advsynth enhance`: restore the images of a dataset and keep its labels."""

from pathlib import Path
from typing import Annotated

from advsynth.cli import options, printing
from advsynth.cli.scoring_options import ENHANCER_HELP, IncludeTrainedOption
from advsynth.reports.formatting import counted

_CELLS = ("{input_psnr:.2f}", "{psnr:.2f}", "{input_ssim:.3f}", "{ssim:.3f}")


def command(
    model: Annotated[str, options.Panel("Model")("MODEL", ENHANCER_HELP)],
    src: options.SourceArgument = Path(),
    clear: Annotated[Path | None, options.reading("SRC", "Clear pairs, for PSNR and SSIM. Default: SRC's own.")] = None,
    split: Annotated[str, options.reading("NAME", "Only this split, or all.")] = "all",
    conditions: options.ConditionOption = None,
    limit: options.LimitOption = None,
    include_trained: IncludeTrainedOption = False,
    orientation: options.OrientationOption = "auto",
    out: Annotated[Path | None, options.out_option("the restored dataset", "advsynth-enhanced")] = None,
    overwrite: options.OverwriteOption = False,
    image_format: options.ImageFormatOption = "jpg",
    as_json: options.JsonOption = False,
    device: options.DeviceOption = "auto",
) -> None:
    """Take haze, rain or snow out of a dataset's images, keep its labels, and report PSNR and SSIM."""
    from advsynth.evaluation.enhancing import enhance

    with printing.progress(resumes=True) as on_progress:
        result = enhance(
            src,
            model,
            out,
            clear=clear,
            split=split,
            conditions=conditions,
            limit=limit,
            include_trained=include_trained,
            orientation=orientation,
            overwrite=overwrite,
            image_format=image_format,
            device=device,
            on_progress=on_progress,
        )
    report = result.report
    printing.warn(*result.notes)
    printing.warn_of_unscored(report, report["problems"])
    if as_json:
        printing.print_json(report)
    else:
        reused = f", {result.reused:,} of them from an earlier run" if result.reused else ""
        printing.out.print(f"{result.out} holds {counted(report['images'], 'restored image')}{reused}.")
        if report["quality"]:
            rows = [[name, *(cell.format(**row) for cell in _CELLS)] for name, row in report["quality"].items()]
            printing.print_table(["input\nPSNR dB", "restored\nPSNR dB", "input\nSSIM", "restored\nSSIM"], {"": rows})
            printing.out.print(f"Means over the {counted(report['paired_images'], 'image')} with a clear pair.")
        elif not report["left_out_as_trained"]:
            printing.out.print("No image has a clear pair, so none is scored; --clear names them.")
    printing.exit_if_faults(report["skipped"])
