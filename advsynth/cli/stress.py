"""`advsynth stress`: find the weather at which a detector breaks."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from advsynth.cli import console, options
from advsynth.cli import model_options as shared
from advsynth.cli.depth_options import depth_settings
from advsynth.cli.weather_options import PlainOption
from advsynth.errors import InputError
from advsynth.reports.formatting import counted

if TYPE_CHECKING:
    from advsynth.depth import DepthSettings

Record = Mapping[str, Any]

_DEFAULT_OUT = "advsynth-stress"

_sweep, _report = options.panel("Weather"), options.panel("Scoring")
_gate = options.panel(f"Thresholds (exit status {console.THRESHOLD_STATUS} if missed)")


@options.with_groups(scoring=shared.scoring_arguments, depth=depth_settings)
def command(
    src: options.LabelledArgument,
    model: Annotated[str, shared.DETECTOR],
    weather: Annotated[
        list[str] | None, _sweep("--weather", "NAMES", "Of haze, rain and snow. Default: those given levels, else all.")
    ] = None,
    visibility: Annotated[
        list[str] | None, _sweep("--visibility", "METRES", "Levels of haze. Default: 1600,800,400,200,100,50,25.")
    ] = None,
    rain_rate: Annotated[
        list[str] | None, _sweep("--rain-rate", "MM/H", "Levels of rain. Default: 1,5,10,25,50,100.")
    ] = None,
    snow_rate: Annotated[
        list[str] | None, _sweep("--snow-rate", "MM/H", "Levels of snow, melted. Default: 0.1,0.5,1,2.5,5.")
    ] = None,
    plain: PlainOption = False,
    require_visibility: Annotated[
        float | None, _gate("--require-visibility", "METRES", "It must not break down to this visibility.")
    ] = None,
    require_rain: Annotated[float | None, _gate("--require-rain", "MM/H", "It must not break up to this rate.")] = None,
    require_snow: Annotated[float | None, _gate("--require-snow", "MM/H", "It must not break up to this rate.")] = None,
    require_relative: Annotated[
        float | None, _gate("--require-relative", "FRACTION", "It must keep this fraction of its AP on average.")
    ] = None,
    keep: Annotated[float, _report("--keep", "FRACTION", "It is broken below this fraction of its clear AP.")] = 0.8,
    metric: Annotated[str, _report("--metric", "NAME", "The AP to follow: map50_95 or map50.")] = "map50_95",
    resamples: Annotated[int, _report("--resamples", "N", "Bootstrap resamples for the intervals.")] = 1000,
    out: Annotated[Path | None, options.out_option(f"For the page and the JSON. Default: {_DEFAULT_OUT}.")] = None,
    overwrite: options.OverwriteOption = False,
    failures: Annotated[int, options.writing("--failures", "N", "Images to show for each weather.")] = 2,
    as_json: options.JsonOption = False,
    seed: options.SeedOption = 0,
    *,
    scoring: dict[str, Any],
    depth: "DepthSettings",
) -> None:
    """Sweep haze, rain and snow over clear images, and report where a detector breaks."""
    from advsynth.evaluation.stress import PAGE_FILE, REPORT_FILE, stress

    asked = {"haze": visibility, "rain": rain_rate, "snow": snow_rate}
    sweeps: dict[str, list[float] | None] = dict.fromkeys(_items(weather))
    sweeps |= {name: [_number(item) for item in _items(texts)] for name, texts in asked.items() if texts}
    required = {"haze": require_visibility, "rain": require_rain, "snow": require_snow}
    with console.progress(resumes=True) as on_progress:
        result = stress(
            src,
            model,
            out=out,
            default_out=_DEFAULT_OUT,
            sweeps=sweeps or None,
            plain=plain,
            depth=depth,
            seed=seed,
            keep=keep,
            metric=cast(Any, metric.lower().replace("-", "_")),
            require={name: value for name, value in required.items() if value is not None},
            require_relative=require_relative,
            resamples=resamples,
            failures=failures,
            overwrite=overwrite,
            on_progress=on_progress,
            **scoring,
        )
    console.print_notes(result.notes)
    shared.warn_of_gaps(result.report)
    if as_json:
        console.print_json(result.report)
    else:
        _print_report(result.report)
    resumed = f" ({result.reused:,} results came from an earlier run)" if result.reused else ""
    console.err.print(f"Wrote {PAGE_FILE} and {REPORT_FILE} in {result.out}{resumed}")
    if not result.passed:
        raise typer.Exit(console.THRESHOLD_STATUS)
    if result.report["skipped"]:
        raise typer.Exit(console.FAULTS_STATUS)


def _items(texts: list[str] | None) -> list[str]:
    return [item.strip().lower() for text in texts or () for item in text.split(",") if item.strip()]


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"levels are numbers with commas between them, as in 400,200,100, not {text!r}") from None


def _print_report(report: Record) -> None:
    from advsynth.reports.stress_page import METRIC_NAMES

    resampled = report["dataset"]["images"] > 1

    def cells(estimate: Record, form: str) -> list[str]:
        return [
            f"{estimate['value']:{form}}",
            f"{estimate['low']:{form}} to {estimate['high']:{form}}" if resampled else "",
        ]

    def row(name: str, metrics: Record) -> list[str]:
        kept = metrics.get("relative")
        return [name, *cells(metrics["ap"], ".3f"), *(cells(kept, ".0%") if kept else ["", ""])]

    say, mean = console.out.print, report["under_weather"]
    say(shared.heading(report, report["dataset"]["images"]))
    groups = {"": [row("clear", report["clear"]), row(f"mean of {counted(mean['levels'], 'level')}", mean)]}
    for weather, sweep in report["sweeps"].items():
        groups[weather] = [row(f"{level['value']:g} {sweep['unit']}", level) for level in sweep["levels"]]
    console.print_table(["", METRIC_NAMES[report["metric"]], "95% interval", "kept", "95% interval"], groups)
    say()
    say("\n".join([report["metres"]["sentence"], *report["caveats"]]), style="yellow")
    for weather, sweep in report["sweeps"].items():
        interval = sweep["breaking_point"]["interval_text"]
        spread = f" (95% interval of the breaking point: {interval})" if interval and resampled else ""
        say(f"{weather.capitalize()}: it {sweep['sentence']}{spread}.")
    for threshold in report["thresholds"]:
        kept = "" if threshold["share"] is None else f", and keeps {threshold['share']:.1%}"
        verdict, style = ("Passed", "green") if threshold["passed"] else ("Failed", "red")
        say(f"{verdict}: it must {threshold['requirement']}{kept}.", style=style)
