"""`advsynth stress`: find the weather at which a detector breaks."""

import json
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from advsynth.cli import console, depth_options
from advsynth.cli import model_options as shared
from advsynth.cli.tables import print_table
from advsynth.errors import InputError

THRESHOLD_STATUS = 3

Record = Mapping[str, Any]


def _sweep(metavar: str | None, text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text, rich_help_panel="Sweeps")


def _gate(metavar: str, text: str) -> Any:
    return typer.Option(
        metavar=metavar, help=text, rich_help_panel=f"Thresholds (exit status {THRESHOLD_STATUS} if missed)"
    )


def command(
    dataset: shared.DatasetArgument,
    model: Annotated[str, typer.Option("--model", metavar="MODEL", help=shared.MODEL_HELP)],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the page and the JSON go, and a run resumes.")] = Path(
        "advsynth-stress"
    ),
    restart: Annotated[bool, typer.Option("--restart", help="Discard the results that --out holds.")] = False,
    as_json: shared.JsonOption = False,
    keep: Annotated[float, typer.Option(metavar="SHARE", help="It is broken below this share of its clear AP.")] = 0.8,
    metric: Annotated[str, typer.Option(metavar="NAME", help="The AP to follow: map50_95 or map50.")] = "map50_95",
    resamples: Annotated[int, typer.Option(metavar="N", help="Bootstrap resamples for the intervals.")] = 1000,
    failures: Annotated[int, typer.Option(metavar="N", help="Photographs to show for each weather.")] = 2,
    weather: Annotated[
        list[str] | None, _sweep("NAMES", "Of haze, rain and snow. Default: those given levels below, or else all.")
    ] = None,
    visibility: Annotated[
        list[str] | None, _sweep("METRES", "Levels of haze. Default: 1600,800,400,200,100,50,25.")
    ] = None,
    rain_rate: Annotated[list[str] | None, _sweep("MM/H", "Levels of rain. Default: 1,5,10,25,50,100.")] = None,
    snow_rate: Annotated[list[str] | None, _sweep("MM/H", "Levels of snow, melted. Default: 0.1,0.5,1,2.5,5.")] = None,
    plain: Annotated[bool, _sweep(None, "The bare laws: no overcast, wet ground or lying snow.", "--plain")] = False,
    seed: Annotated[int, _sweep("N", "Seed of the weather and of the bootstrap.")] = 0,
    require_visibility: Annotated[float | None, _gate("METRES", "It must not break down to this visibility.")] = None,
    require_rain: Annotated[float | None, _gate("MM/H", "It must not break up to this rain rate.")] = None,
    require_snow: Annotated[float | None, _gate("MM/H", "It must not break up to this snow rate.")] = None,
    require_relative: Annotated[float | None, _gate("SHARE", "It must keep this share of its AP on average.")] = None,
    split: shared.SplitOption = None,
    classes: shared.ClassOption = None,
    limit: shared.LimitOption = None,
    orientation: shared.OrientationOption = "auto",
    confidence: shared.ConfidenceOption = 0.25,
    max_detections: shared.MaxDetectionsOption = None,
    enhancer: shared.EnhancerOption = None,
    class_map: shared.ClassMapOption = None,
    device: depth_options.DeviceOption = "auto",
    precision: shared.PrecisionOption = "fp32",
    image_size: shared.ImageSizeOption = None,
    batch_size: shared.BatchSizeOption = None,
    depth: depth_options.DepthOption = "auto",
    depth_unit: depth_options.DepthUnitOption = None,
    camera_height: depth_options.CameraHeightOption = None,
    camera_pitch: depth_options.CameraPitchOption = None,
    fov: depth_options.FovOption = None,
    object_size: depth_options.ObjectSizeOption = None,
    near: depth_options.NearOption = None,
    far: depth_options.FarOption = None,
) -> None:
    """Sweep haze, rain and snow over clear photographs, and report where a detector breaks."""
    from advsynth.evaluation.stressing import PAGE_FILE, REPORT_FILE, stress

    asked = {"haze": visibility, "rain": rain_rate, "snow": snow_rate}
    sweeps: dict[str, list[float] | None] = dict.fromkeys(_items(weather))
    sweeps |= {name: [_number(item) for item in _items(texts)] for name, texts in asked.items() if texts}
    required = {"haze": require_visibility, "rain": require_rain, "snow": require_snow}
    with console.progress() as on_progress, redirect_stdout(sys.stderr):
        result = stress(
            dataset,
            model,
            enhancer=enhancer,
            out=out,
            sweeps=sweeps or None,
            plain=plain,
            depth=depth_options.depth_settings(
                depth, depth_unit, device, camera_height, camera_pitch, fov, object_size, near, far
            ),
            seed=seed,
            keep=keep,
            metric=cast(Any, metric.lower().replace("-", "_")),
            require={name: value for name, value in required.items() if value is not None},
            require_relative=require_relative,
            resamples=resamples,
            failures=failures,
            restart=restart,
            split=split,
            classes=classes,
            limit=limit,
            orientation=orientation,
            class_map=shared.parse_class_map(class_map),
            confidence=confidence,
            max_detections=max_detections,
            precision=precision,
            device=device,
            batch_size=batch_size,
            image_size=image_size,
            on_progress=on_progress,
        )
    shared.warn_of_gaps(result.report)
    if as_json:
        typer.echo(json.dumps(result.report, indent=2))
    else:
        _print_report(result.report)
    resumed = f" ({result.reused:,} results came from an earlier run)" if result.reused else ""
    console.err.print(f"Wrote {out / PAGE_FILE} and {out / REPORT_FILE}{resumed}")
    if not result.passed:
        raise typer.Exit(THRESHOLD_STATUS)
    if result.report["skipped"]:
        raise typer.Exit(shared.SKIPPED_STATUS)


def _items(texts: list[str] | None) -> list[str]:
    return [item.strip().lower() for text in texts or () for item in text.split(",") if item.strip()]


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"levels are numbers with commas between them, as in 400,200,100, not {text!r}") from None


def _print_report(report: Record) -> None:
    from advsynth.reports.stress_page import METRIC_NAMES

    def row(name: str, figures: Record) -> list[str]:
        kept = figures.get("relative")
        shares = [f"{kept['value']:.0%}", "{low:.0%} to {high:.0%}".format(**kept)] if kept else ["", ""]
        return [name, f"{figures['ap']['value']:.3f}", "{low:.3f} to {high:.3f}".format(**figures["ap"]), *shares]

    say, dataset, mean = console.out.print, report["dataset"], report["under_weather"]
    say(f"{report['model']['name']} on {dataset['name']}, split {dataset['split']}: {dataset['images']:,} images\n")
    groups = {"": [row("clear", report["clear"]), row(f"mean of {mean['levels']} levels", mean)]}
    for weather, sweep in report["sweeps"].items():
        groups[weather] = [row(f"{level['value']:g} {sweep['unit']}", level) for level in sweep["levels"]]
    print_table(["", METRIC_NAMES[report["metric"]], "95% interval", "kept", "95% interval"], groups)
    say()
    for weather, sweep in report["sweeps"].items():
        interval = sweep["breaking_point"]["interval_text"]
        spread = f" (95% interval of the breaking point: {interval})" if interval else ""
        say(f"{weather.capitalize()}: it {sweep['sentence']}{spread}.")
    say("\n".join([report["metres"]["sentence"], *report["caveats"]]))
    for threshold in report["thresholds"]:
        share = "" if threshold["share"] is None else f", and keeps {threshold['share']:.1%}"
        verdict, style = ("Passed", "green") if threshold["passed"] else ("Failed", "red")
        say(f"{verdict}: it must {threshold['requirement']}{share}.", style=style)
