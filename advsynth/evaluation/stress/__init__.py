"""`stress`: find the weather at which a detector breaks."""

import json
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

import advsynth.evaluation.folders as folders
from advsynth import __version__
from advsynth.checks import number, unknown
from advsynth.datasets import Dataset
from advsynth.datasets.listings import read_labelled
from advsynth.datasets.provenance import has_weather
from advsynth.datasets.selection import PathLike, Selection, choose_split, narrow
from advsynth.depth import DepthProvider, DepthSettings
from advsynth.errors import InputError
from advsynth.evaluation.bootstrap import COVERAGE, DEFAULT_RESAMPLES, METRICS, Metric
from advsynth.evaluation.boxes import GroundTruth
from advsynth.evaluation.classes import ClassMatcher
from advsynth.evaluation.leakage import learned_images, without_learned
from advsynth.evaluation.matching import match
from advsynth.evaluation.metrics import DEFAULT_CONFIDENCE, Scores
from advsynth.evaluation.predictors import InferenceSettings, load_predictor
from advsynth.evaluation.stress import verdicts
from advsynth.evaluation.stress.curves import AnalysisSettings, summarise
from advsynth.evaluation.stress.failures import failure_pictures, worst_failures
from advsynth.evaluation.stress.levels import Level, Sweeps, plan_levels
from advsynth.evaluation.stress.sweep import PAGE_FILE, REPORT_FILE, Journal, Stage, Trials, run_trials
from advsynth.files import write_whole
from advsynth.progress import OnProgress, quiet
from advsynth.reports.stress_page import stress_page


@dataclass(frozen=True, slots=True)
class Stress:
    """One finished sweep.

    Attributes:
        report: What ``stress.json`` holds.
        page: What ``stress.html`` holds.
        scores: The figures and matches at each level; None is clear weather.
        reused: How many results were taken from an earlier run into the same folder.
    """

    report: Mapping[str, Any] = field(repr=False)
    page: str = field(repr=False)
    scores: Mapping[Level | None, Scores] = field(repr=False)
    reused: int

    @property
    def headline(self) -> str:
        """Such as ``keeps 80% of its AP down to 140 m of visibility``."""
        return str(self.report["headline"])

    @property
    def passed(self) -> bool:
        """Whether every threshold was met."""
        return bool(self.report["passed"])


def stress(
    dataset: Dataset | PathLike,
    model: Any,
    *,
    enhancer: Any = None,
    out: PathLike | None = None,
    sweeps: Sweeps = None,
    plain: bool = False,
    depth: DepthSettings | PathLike = "auto",
    seed: int = 0,
    keep: float = 0.8,
    metric: Metric = "map50_95",
    require: Mapping[str, float] | None = None,
    require_relative: float | None = None,
    split: str | None = None,
    classes: Iterable[str] | None = None,
    limit: int | None = None,
    include_trained: bool = False,
    orientation: str = "auto",
    class_map: Mapping[Any, str] | None = None,
    confidence: float = DEFAULT_CONFIDENCE,
    max_detections: int | None = None,
    resamples: int = DEFAULT_RESAMPLES,
    failures: int = 2,
    overwrite: bool = False,
    device: str = "auto",
    precision: str = "fp32",
    image_size: int | None = None,
    batch_size: int | None = None,
    on_progress: OnProgress = quiet,
) -> Stress:
    """Score a detector on clear photographs under ever worse weather. Other arguments are as in `evaluate`.

    Args:
        out: A folder for the report and the page, in which an interrupted sweep resumes; None writes nothing.
        sweeps: Levels by weather, as in ``{"haze": [400, 100], "rain": None}``, or only weathers; by default all.
        plain: Render the bare laws, without the light and ground that go with them.
        keep: The share of the clear `metric` below which the detector counts as broken.
        require: By weather, a level up to which it must not break, as in ``{"haze": 150}``.
        require_relative: The share that it must keep on average over all levels.
        failures: How many photographs to show for each weather.
        overwrite: Replace the results that `out` holds.
    """
    settings = InferenceSettings(device, precision, image_size, batch_size)
    required = dict(require or {})
    plan = plan_levels(sweeps, required)
    how = _checked(
        AnalysisSettings(metric, keep, resamples, seed), require_relative, confidence, max_detections, failures
    )
    folder = None if out is None else Path(out).expanduser()
    if folder:
        folders.check_free(folder, "stress")
    if not isinstance(dataset, Dataset):
        dataset = read_labelled(dataset, orientation)
    selection = _clear_images(narrow(choose_split(dataset, split)))
    depth = depth if isinstance(depth, DepthSettings) else DepthSettings(source=str(depth), device=device)
    stage = Stage(DepthProvider(dataset, depth), seed, plain)
    predictor = load_predictor(model, settings, enhancer)
    learned = learned_images(selection, predictor.trained_on, model)
    left_out = set() if include_trained else learned
    selection = narrow(without_learned(selection, left_out), limit=limit)
    matcher = ClassMatcher(dataset.class_names, selection.images, predictor.class_names, class_map, classes)
    depth_record: dict[str, Any] = stage.provider.describe() | {"settings": depth.to_record()}
    identity = {
        # Weights are known by their hash, so they may be moved or renamed.
        "model": predictor.describe() | ({} if predictor.opaque else {"name": None}),
        "dataset": [dataset.root.resolve().name, sorted(dataset.class_names.items())],
        "depth": depth_record,
        "seed": seed,
        "look": "plain" if plain else "full",
        "advsynth version": __version__,
    }

    with folders.claimed(folder, "stress") if folder else nullcontext() as private:
        journal = Journal(private, identity, overwrite)
        stage.provider.prepare(selection.images, on_progress)
        levels = [level for some in plan.values() for level in some]
        trials = run_trials(selection.images, stage, levels, predictor, matcher, journal, on_progress)
        matcher.check()
        scores = _score_levels(trials, matcher.scored, confidence, max_detections)
        summary = summarise(scores, plan, how, on_progress)
        for weather, sweep in summary["sweeps"].items():
            verdicts.add_words(weather, sweep, keep)
        thresholds = verdicts.check_thresholds(summary, keep, required, require_relative)
        worst = worst_failures(trials, summary, matcher.scored, keep, confidence, failures)
        trained_on = sum(record.source in learned for record in trials.images)
        report = {
            "format_version": folders.FORMAT_VERSION,
            "advsynth": __version__,
            "headline": verdicts.headline(summary["sweeps"]),
            "passed": all(threshold["passed"] for threshold in thresholds),
            "thresholds": thresholds,
            "metric": metric,
            "keep": keep,
            **summary,
            "metres": {
                "measured": set(trials.scale_sources) == {"measured"},
                "scale_sources": dict(trials.scale_sources),
                "sentence": verdicts.metres_sentence(trials.scale_sources),
            },
            "caveats": verdicts.caveats(
                len(trials.images),
                summary["sweeps"],
                clear_ap=summary["clear"]["ap"]["value"],
                trained_on=trained_on,
                depth=depth_record["source"],
            ),
            "failures": worst,
            "model": predictor.describe(),
            "dataset": replace(selection, images=trials.images).to_record(),
            "trained_on": trained_on,
            "left_out_as_trained": len(left_out),
            "classes": matcher.to_record(),
            "skipped": selection.skipped() + trials.skipped,
            **{name: identity[name] for name in ("depth", "seed", "look")},
            "bootstrap": {"resamples": resamples, "coverage": COVERAGE},
            "operating_point": {"confidence": confidence, "iou": 0.5},
            "max_detections": scores[None].matches.max_detections,
        }
        page = stress_page(report, failure_pictures(worst, trials, stage, matcher.scored, confidence))
        if folder:
            write_whole(folder / REPORT_FILE, json.dumps(report, indent=2, allow_nan=False) + "\n")
            write_whole(folder / PAGE_FILE, page.encode(errors="replace"))
    return Stress(report, page, scores, trials.reused)


def _checked(
    how: AnalysisSettings, relative: float | None, confidence: float, max_detections: int | None, failures: int
) -> AnalysisSettings:
    """Refuse now what would otherwise be refused only after hours of sweeping."""
    if how.metric not in METRICS:
        raise unknown("metric", how.metric, METRICS)
    number("the share to keep", how.keep, 0.01, 1.0)
    number("the share to keep on average", relative or 0, 0.0, 1.0)
    number("the number of resamples", how.resamples, 1, 100_000)
    number("the seed", how.seed, 0, 2**63)
    number("confidence", confidence, 0.0, 1.0)
    number("max_detections", 1 if max_detections is None else max_detections, 1)
    number("the number of failures to show", failures, 0, 50)
    return how


def _clear_images(selection: Selection) -> Selection:
    images = [record for record in selection.images if not has_weather(record)]
    if not images:
        raise InputError(f"every image of {selection.dataset.root} has weather already; stress its clear source")
    return replace(selection, images=images)


def _score_levels(
    trials: Trials, scored: Mapping[int, str], confidence: float, max_detections: int | None
) -> dict[Level | None, Scores]:
    labels, scores = [GroundTruth.of(record) for record in trials.images], {}
    for level, found in trials.found.items():
        pairs = zip(labels, trials.visible[level], strict=True)
        seen = [replace(image, visible=np.array(visible, bool)) for image, visible in pairs]
        scores[level] = Scores.of(
            match(seen, found, scored, max_detections=max_detections, breakdowns=False), confidence
        )
    return scores
