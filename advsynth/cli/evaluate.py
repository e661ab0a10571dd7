"""`advsynth evaluate`: score a detector on a labelled dataset."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from advsynth.cli import console, options
from advsynth.cli import model_options as shared

_DEFAULT_OUT = Path("advsynth-evaluation")
_DEFAULT_PICTURES = 8

Record = Mapping[str, Any]


@options.with_groups(scoring=shared.scoring_arguments)
def command(
    src: options.LabelledArgument,
    model: Annotated[str | None, shared.DETECTOR] = None,
    predictions: Annotated[
        Path | None, options.reading("--predictions", "FILE", "A COCO results file to score, in place of a model.")
    ] = None,
    baseline: Annotated[
        Path | None,
        options.reading("--baseline", "PATH", "Show the change over an earlier --out, --json report or results file."),
    ] = None,
    condition: options.ConditionOption = None,
    out: Annotated[Path | None, options.out_option("Write the report, the detections and any pictures here.")] = None,
    overwrite: options.OverwriteOption = False,
    pictures: Annotated[int, options.writing("--pictures", "N", "Draw the boxes on this many source images.")] = 0,
    heatmaps: Annotated[bool, options.writing("--heatmaps", None, "Also draw where the network responds.")] = False,
    as_json: options.JsonOption = False,
    *,
    scoring: dict[str, Any],
) -> None:
    """Score a detector: precision, recall and mAP by condition, class, size and distance."""
    from advsynth.evaluation import evaluate

    pictures = pictures or (_DEFAULT_PICTURES if heatmaps else 0)
    with console.progress(resumes=bool(out or pictures)) as on_progress:
        result = evaluate(
            src,
            model,
            predictions=predictions,
            conditions=condition,
            baseline=baseline,
            out=out,
            default_out=_DEFAULT_OUT if pictures else None,
            overwrite=overwrite,
            pictures=pictures,
            heatmaps=heatmaps,
            on_progress=on_progress,
            **scoring,
        )
    report = result.to_record()
    console.print_notes(result.notes)
    shared.warn_of_gaps(report)
    if report["baseline"] and not report["baseline"]["same_labels"]:
        console.warn(
            "the baseline was scored on other images, labels or classes, so the change is not the model's alone"
        )
    if as_json:
        console.print_json(report)
    else:
        _print_report(report)
    if result.out:
        console.err.print(f"Wrote {result.out}")
    if report["skipped"]:
        raise typer.Exit(console.FAULTS_STATUS)


def _print_report(report: Record) -> None:
    say, baseline = console.out.print, report["baseline"]
    say(shared.heading(report, report["images"]))
    erased = not report["visible"] or report["visible"]["labels"] < report["labels"]
    change = baseline["change"] if baseline else {}

    def row(name: str, metrics: Record, changed: Record) -> list[str]:
        cells = [name, f"{metrics['labels']:,}"]
        cells += [f"{metrics[key]:.3f}" for key in ("precision", "recall", "map50", "map50_95")]
        if erased:
            cells += [
                f"{metrics['visible'][key]:.3f}" if metrics.get("visible") else "" for key in ("map50", "map50_95")
            ]
        if baseline:
            cells += [f"{changed[key]:+.3f}" if key in changed else "" for key in ("map50", "map50_95")]
        return cells

    groups = {
        "": [row("all", report, change), row("weighted by labels", report["weighted"], change.get("weighted", {}))]
    }
    for title in ("condition", "class", "size", "distance"):
        rows, changes = report[f"by_{title}"], change.get(f"by_{title}", {})
        if rows and list(rows) != ["original"]:
            groups[title] = [row(name, metrics, changes.get(name, {})) for name, metrics in rows.items()]
    header = ["", "labels", "precision", "recall", "mAP50", "mAP50-95"]
    for kind, shown in (("visible", erased), ("change", baseline)):
        header += [f"{kind}\nmAP50", f"{kind}\nmAP50-95"] if shown else []
    console.print_table(header, groups)

    say(f"\nPrecision and recall are at confidence {report['operating_point']['confidence']:g} and IoU 0.5.")
    say(f"At most {report['max_detections']:,} detections of a class count on one image.")
    if report["images_without_detections"]:
        say(f"{report['images_without_detections']:,} of the images have no detections.")
    if baseline:
        say(f"The change is over {baseline['name']}.")
        for key, name in (("map50", "mAP50"), ("map50_95", "mAP50-95")) if baseline["intervals"] else ():
            say("{} {value:+.3f}, 95% interval {low:+.3f} to {high:+.3f}".format(name, **baseline["intervals"][key]))
    if speed := report["speed"]:
        cost = " on {device}, {gflops:,.1f} GFLOPs, {0:.1f} M parameters" if speed["parameters"] else ""
        say(f"{speed['fps']:,.2f} frames a second" + cost.format((speed["parameters"] or 0) / 1e6, **speed))
