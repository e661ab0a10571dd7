"""`advsynth enhance`: restore the images of a dataset and keep its labels."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from advsynth.cli import console
from advsynth.cli import model_options as shared
from advsynth.cli.depth_options import DeviceOption
from advsynth.cli.tables import print_table

_COLUMNS = (("input_psnr", 2), ("psnr", 2), ("input_ssim", 3), ("ssim", 3))


def command(
    model: Annotated[str, typer.Option("--model", metavar="MODEL", help=shared.ENHANCER_HELP)],
    src: Annotated[Path, typer.Argument(help="A dataset, a folder of images or one image.")] = Path(),
    out: Annotated[Path, typer.Option(metavar="DIR", help="A stopped run there is resumed.")] = Path(
        "advsynth-enhanced"
    ),
    clear: Annotated[
        Path | None,
        typer.Option(metavar="SRC", help="The same images without weather, for PSNR and SSIM. Default: SRC's own."),
    ] = None,
    split: Annotated[str, typer.Option(metavar="NAME", help="Restore only this split.")] = "all",
    condition: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Restore only this condition. Repeatable.")
    ] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", help="At most this many photographs.")] = None,
    image_format: Annotated[str, typer.Option(metavar="TYPE", help="jpg, png or webp.")] = "jpg",
    orientation: Annotated[
        str, typer.Option(metavar="POLICY", help="How EXIF orientation is read: auto, exif, stored or ignore.")
    ] = "auto",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace what another enhancer wrote.")] = False,
    device: DeviceOption = "auto",
    as_json: shared.JsonOption = False,
) -> None:
    """Take haze, rain or snow out of a dataset's images, keep its labels, and report PSNR and SSIM."""
    from advsynth.evaluation.enhancing import enhance

    # What a user's model prints must not end up in the report.
    with console.progress() as on_progress, redirect_stdout(sys.stderr):
        result = enhance(
            src,
            model,
            out,
            clear=clear,
            split=split,
            conditions=condition,
            limit=limit,
            image_format=image_format,
            orientation=orientation,
            overwrite=overwrite,
            device=device,
            on_progress=on_progress,
        )
    report = result.report
    shared.warn_of_faults(report["skipped"], report["problems"])
    if as_json:
        typer.echo(json.dumps(report, indent=1))
    else:
        reused = f", {result.reused:,} of them from an earlier run" if result.reused else ""
        console.out.print(f"{result.out} holds {report['images']:,} restored image(s){reused}.")
        if report["quality"]:
            rows = [
                [name, *(f"{row[key]:.{digits}f}" for key, digits in _COLUMNS)]
                for name, row in report["quality"].items()
            ]
            print_table(["", "input\nPSNR dB", "restored\nPSNR dB", "input\nSSIM", "restored\nSSIM"], {"": rows})
            console.out.print(f"Means over the {report['paired_images']:,} image(s) that have a clear pair.")
        else:
            console.out.print("No image has a clear pair, so none is scored; --clear names them.")
    if report["skipped"]:
        raise typer.Exit(shared.SKIPPED_STATUS)
