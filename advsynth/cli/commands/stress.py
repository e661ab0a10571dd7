"""`advsynth stress`: find the weather at which a detector breaks."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer

from advsynth.cli import options, printing
from advsynth.cli.depth_options import DepthGroup
from advsynth.cli.printing import Record
from advsynth.cli.recipe_options import PlainOption
from advsynth.cli.scoring_options import DETECTOR, ScoringGroup
from advsynth.errors import InputError
from advsynth.reports.formatting import METRIC_NAMES, counted

_DEFAULT_OUT = "advsynth-stress"

_sweep, _report = options.Panel("Weather"), options.Panel("Scoring")
_gate = options.Panel(f"Thresholds (exit status {printing.THRESHOLD_STATUS} if missed)")


def _sweeps(
    weather: Annotated[
        list[str] | None, _sweep("NAMES", "Of haze, rain and snow. Default: those given levels, else all.")
    ] = None,
    visibility: Annotated[list[str] | None, _sweep("METRES", "Haze. Default: 1600,800,400,200,100,50,25.")] = None,
    rain_rate: Annotated[list[str] | None, _sweep("MM/H", "Rain. Default: 1,5,10,25,50,100.")] = None,
    snow_rate: Annotated[list[str] | None, _sweep("MM/H", "Snow, melted. Default: 0.1,0.5,1,2.5,5.")] = None,
) -> dict[str, list[float] | None] | None:
    asked = {"haze": visibility, "rain": rain_rate, "snow": snow_rate}
    levels = {name: [_number(item) for item in _items(texts)] for name, texts in asked.items() if texts}
    return {**dict.fromkeys(_items(weather)), **levels} or None


def _required(
    require_visibility: Annotated[float | None, _gate("METRES", "It must not break down to this visibility.")] = None,
    require_rain: Annotated[float | None, _gate("MM/H", "It must not break up to this rate.")] = None,
    require_snow: Annotated[float | None, _gate("MM/H", "It must not break up to this rate.")] = None,
) -> dict[str, float]:
    required = {"haze": require_visibility, "rain": require_rain, "snow": require_snow}
    return {name: value for name, value in required.items() if value is not None}


def command(
    src: options.LabelledArgument,
    model: Annotated[str, DETECTOR],
    sweeps: Annotated[Any, options.Group(_sweeps)],
    require: Annotated[Any, options.Group(_required)],
    plain: PlainOption = False,
    require_relative: Annotated[float | None, _gate("FRACTION", "The least it must keep of its AP on average.")] = None,
    keep: Annotated[float, _report("FRACTION", "It is broken below this fraction of its clear AP.")] = 0.8,
    metric: Annotated[str, _report("NAME", "The AP to follow: map50_95 or map50.")] = "map50_95",
    resamples: Annotated[int, _report("N", "Bootstrap resamples for the intervals.")] = 1000,
    out: Annotated[Path | None, options.out_option("the page and the report", _DEFAULT_OUT)] = None,
    overwrite: options.OverwriteOption = False,
    failures: Annotated[int, options.writing("N", "Images to show for each weather.")] = 2,
    as_json: options.JsonOption = False,
    seed: options.SeedOption = 0,
    *,
    scoring: ScoringGroup,
    depth: DepthGroup,
) -> None:
    """Sweep haze, rain and snow over clear images, and report where a detector breaks."""
    from advsynth.evaluation.bootstrap import Metric
    from advsynth.evaluation.stress import PAGE_FILE, REPORT_FILE, stress

    with printing.progress(resumes=True) as on_progress:
        result = stress(
            src,
            model,
            sweeps=sweeps,
            require=require,
            plain=plain,
            require_relative=require_relative,
            keep=keep,
            metric=cast(Metric, metric.lower().replace("-", "_")),
            resamples=resamples,
            out=out,
            overwrite=overwrite,
            failures=failures,
            seed=seed,
            depth=depth,
            default_out=_DEFAULT_OUT,
            on_progress=on_progress,
            **scoring,
        )
    printing.warn(*result.notes)
    printing.warn_of_gaps(result.report)
    if as_json:
        printing.print_json(result.report)
    else:
        _print_report(result.report)
    resumed = f" ({result.reused:,} results came from an earlier run)" if result.reused else ""
    printing.err.print(f"Wrote {PAGE_FILE} and {REPORT_FILE} in {result.out}{resumed}")
    if not result.passed:
        raise typer.Exit(printing.THRESHOLD_STATUS)
    printing.exit_if_faults(result.report["skipped"])


def _items(texts: list[str] | None) -> list[str]:
    return [item.strip().lower() for text in texts or () for item in text.split(",") if item.strip()]


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"levels are numbers with commas between them, as in 400,200,100, not {text!r}") from None


def _print_report(report: Record) -> None:
    resampled = report["dataset"]["images"] > 1

    def cells(estimate: Record, form: str) -> list[str]:
        value, low, high = (format(estimate[key], form) for key in ("value", "low", "high"))
        return [value, f"{low} to {high}" if resampled else ""]

    def row(name: str, metrics: Record) -> list[str]:
        kept = metrics.get("relative")
        return [name, *cells(metrics["ap"], ".3f"), *(cells(kept, ".0%") if kept else ["", ""])]

    say, mean = printing.out.print, report["under_weather"]
    printing.print_heading(report, report["dataset"]["images"])
    groups = {"": [row("clear", report["clear"]), row(f"mean of {counted(mean['levels'], 'level')}", mean)]}
    for weather, sweep in report["sweeps"].items():
        groups[weather] = [row(f"{level['value']:g} {sweep['unit']}", level) for level in sweep["levels"]]
    printing.print_table([METRIC_NAMES[report["metric"]], "95% interval", "kept", "95% interval"], groups)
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
