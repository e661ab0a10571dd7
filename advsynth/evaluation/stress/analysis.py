"""What a sweep shows: curves and breaking points with their intervals, as numbers and as sentences."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from advsynth.checks import number, unknown
from advsynth.evaluation.bootstrap import METRICS, Metric, estimate, resample
from advsynth.evaluation.metrics import Floats, Scores
from advsynth.evaluation.stress.sweep import AXES, Axis, Level
from advsynth.progress import OnProgress

REACHED, NOT_REACHED, ALREADY_BROKEN, UNDEFINED = "reached", "not reached", "already broken", "undefined"

# A relative AP that equals the one to keep must not fall short of it by rounding.
ROUNDING = 1e-9

Record = Mapping[str, Any]

NO_CLEAR_AP = "finds nothing even in clear weather, so it has no breaking point"

# Resampling fewer images than this gives intervals that are much too narrow.
FEW_IMAGES = 20
WEAK_AP = 0.05

_SCALE_WORDS = {
    "measured": "measured",
    "camera": "worked out from the camera's height",
    "objects": "estimated from the sizes of labelled objects",
    "assumed": "assumed",
}


@dataclass(frozen=True, slots=True)
class AnalysisSettings:
    """How a sweep is summarised: the metric, the fraction of its clear value to keep, and the bootstrap."""

    metric: Metric
    keep: float
    resamples: int
    seed: int

    def __post_init__(self) -> None:
        if self.metric not in METRICS:
            raise unknown("metric", self.metric, METRICS)
        number("the fraction to keep", self.keep, 0.01, 1.0)
        number("the number of resamples", self.resamples, 1, 100_000)
        number("the seed", self.seed, 0, 2**63)


def crossing(severities: Floats, relative: Floats, keep: float) -> Floats:
    """For each column of `relative` AP (levels x resamples): the severity at which it first falls below `keep`.

    It is interpolated between the two levels around it: inf if it never falls, -inf if it starts below, NaN if it is
    undefined. A later recovery does not count.
    """
    below = relative < keep - ROUNDING
    after = below.argmax(axis=0)
    before, columns = np.maximum(after - 1, 0), np.arange(relative.shape[1])
    held, fallen = relative[before, columns], relative[after, columns]
    along = np.clip((held - keep) / np.where(after > 0, held - fallen, 1.0), 0, 1)
    point = severities[before] + along * (severities[after] - severities[before])
    return np.select([np.isnan(relative[0]), below[0], ~below.any(axis=0)], [np.nan, -np.inf, np.inf], point)


def summarise(
    scores: Mapping[Level | None, Scores],
    plan: Mapping[str, Sequence[Level]],
    how: AnalysisSettings,
    on_progress: OnProgress,
) -> dict[str, Any]:
    """The ``clear``, ``under_weather`` and ``sweeps`` parts of the report."""
    samples: dict[Level | None, Floats] = {}
    for level, at_level in scores.items():
        samples[level] = resample(at_level.matches, how.metric, resamples=how.resamples, seed=how.seed)
        on_progress("resampling", len(samples), len(scores))
    clear = np.where(samples[None] > 0, samples[None], np.nan)

    def mean_over(levels: Sequence[Level]) -> dict[str, Any]:
        mean = np.mean([samples[level] for level in levels], axis=0)
        return {"ap": _estimate(mean), "relative": _estimate(mean / clear)}

    sweeps = {}
    for weather, levels in plan.items():
        axis = AXES[weather]
        severities = np.array([axis.severity(level.value) for level in levels])
        points = crossing(severities, np.array([samples[level] for level in levels]) / clear, how.keep)
        sweeps[weather] = {
            "parameter": axis.parameter,
            "quantity": axis.quantity,
            "unit": axis.unit,
            "levels": [{"value": level.value, **mean_over([level]), **_metrics(scores[level])} for level in levels],
            "mean": mean_over(levels),
            "breaking_point": _breaking_point(points, axis),
        }
        _add_words(weather, sweeps[weather], how.keep)
    everything = [level for levels in plan.values() for level in levels]
    return {
        "clear": {"ap": _estimate(samples[None]), **_metrics(scores[None])},
        "under_weather": {"levels": len(everything), **mean_over(everything)},
        "sweeps": sweeps,
    }


def _metrics(scores: Scores) -> dict[str, Any]:
    by_class = {
        name: {"labels": row.labels, "map50": row.map50, "map50_95": row.map50_95}
        for name, row in scores.by_class.items()
    }
    return asdict(scores.overall) | {"by_class": by_class}


def _estimate(values: Floats) -> dict[str, float] | None:
    return None if np.isnan(values[0]) else asdict(estimate(values))


def _breaking_point(severities: Floats, axis: Axis) -> dict[str, Any]:
    def point(severity: float) -> dict[str, Any]:
        if math.isfinite(severity):
            return {"status": REACHED, "value": axis.value(severity)}
        return {"status": NOT_REACHED if severity > 0 else ALREADY_BROKEN, "value": None}

    if np.isnan(severities[0]):
        return {"status": UNDEFINED, "value": None, "interval": None}
    spread = estimate(severities)
    return point(spread.value) | {"interval": {"mildest": point(spread.low), "harshest": point(spread.high)}}


def _add_words(weather: str, sweep: dict[str, Any], keep: float) -> None:
    """Give a sweep its ``sentence``, and its breaking point a ``text`` and an ``interval_text``."""
    point = sweep["breaking_point"]
    sweep["sentence"] = _sentence(weather, sweep, keep)
    point["text"] = _point_words(weather, sweep, point) if point["status"] == REACHED else point["status"]
    point["interval_text"] = _interval_words(weather, sweep)


def _sentence(weather: str, sweep: Record, keep: float) -> str:
    """Such as ``keeps 80% of its AP down to 140 m of visibility``."""
    point, levels = sweep["breaking_point"], sweep["levels"]
    kept, towards = f"{keep * 100:g}% of its AP", "down to" if AXES[weather].direction < 0 else "up to"
    if point["status"] == REACHED:
        return f"keeps {kept} {towards} {_amount(weather, _rounded(point['value']))}"
    if point["status"] == NOT_REACHED:
        return f"keeps {kept} at every level tried, {towards} {_amount(weather, levels[-1]['value'])}"
    if point["status"] == ALREADY_BROKEN:
        return f"is already below {kept} at {_amount(weather, levels[0]['value'])}, the mildest level tried"
    return NO_CLEAR_AP


def _point_words(weather: str, sweep: Record, point: Record) -> str:
    """A breaking point or an end of its interval, such as ``140 m`` or ``under 25 m``."""
    axis = AXES[weather]
    if point["status"] == REACHED:
        return f"{_rounded(point['value']):,g} {axis.unit}"
    harsher = point["status"] == NOT_REACHED
    side = "over" if harsher == (axis.direction > 0) else "under"
    return f"{side} {sweep['levels'][-1 if harsher else 0]['value']:,g} {axis.unit}"


def _interval_words(weather: str, sweep: Record) -> str | None:
    """The breaking point's interval from its smaller value to its larger, such as ``110 m to 190 m``."""
    ends = sweep["breaking_point"]["interval"]
    if ends is None:
        return None
    words = [_point_words(weather, sweep, ends[end]) for end in ("mildest", "harshest")][:: AXES[weather].direction]
    return " to ".join(dict.fromkeys(words))


def failure_levels(sweeps: Mapping[str, Record], keep: float) -> Iterator[Level]:
    """Each weather's first level past the breaking point, or else its harshest. In a white-out all images fail."""
    for weather, sweep in sweeps.items():
        broken = [at for at in sweep["levels"] if at["relative"] and at["relative"]["value"] < keep - ROUNDING]
        yield Level(weather, (broken[0] if broken else sweep["levels"][-1])["value"])


def headline(sweeps: Mapping[str, Record]) -> str:
    """The sentence of the first weather that breaks the detector, or else of the first."""
    broken = [sweep for sweep in sweeps.values() if sweep["breaking_point"]["status"] != NOT_REACHED]
    return str((broken or list(sweeps.values()))[0]["sentence"])


def depth_scale_sentence(scale_sources: Mapping[str, int]) -> str:
    """Where the depth scale came from, and what that means for the result."""
    counted = sorted(scale_sources.items(), key=lambda item: (-item[1], item[0]))
    how = [_SCALE_WORDS[source] + (f" ({count:,} of the images)" if counted[1:] else "") for source, count in counted]
    if set(scale_sources) == {"measured"}:
        return "Distances were measured."
    caveat = "If they are off by some factor, so is every visibility."
    return f"Distances were {'' if 'measured' in scale_sources else 'not measured but '}{', or '.join(how)}. {caveat}"


def caveats(images: int, weathers: Collection[str], *, clear_ap: float, trained_on: int, depth: str) -> list[str]:
    """Other reasons to doubt the result."""
    sentences = []
    if trained_on:
        sentences.append(f"The model was trained on {trained_on:,} of the images, which flatters it.")
    if images < FEW_IMAGES:
        sentences.append(f"With fewer than {FEW_IMAGES} images, the intervals are too narrow to rely on.")
    if 0 < clear_ap < WEAK_AP:
        sentences.append(f"The clear AP is only {clear_ap:.3f}, so fractions of it are mostly chance.")
    if depth == "geometry":
        sentences.append("Geometry depth outlines only labelled objects, which may stand out and flatter the model.")
    if {"rain", "snow"} & set(weathers):
        sentences.append("Streaks and flakes are drawn stronger than physics, so use their rates to compare detectors.")
    return sentences


def check_thresholds(
    summary: Record, keep: float, required: Mapping[str, float], relative: float | None
) -> list[dict[str, Any]]:
    """Each threshold in words, the lowest relative AP that it covers, and whether that is enough."""

    def verdict(requirement: str, covered: list[Record | None], least: float) -> dict[str, Any]:
        lowest = min((each["value"] for each in covered if each), default=None)
        passed = lowest is not None and lowest >= least - ROUNDING
        return {"requirement": requirement, "share": lowest, "passed": passed}

    verdicts = []
    for weather, value in required.items():
        axis, levels = AXES[weather], summary["sweeps"][weather]["levels"]
        covered = [level["relative"] for level in levels if axis.severity(level["value"]) <= axis.severity(value)]
        towards = "down to" if axis.direction < 0 else "up to"
        verdicts.append(verdict(f"keep {keep * 100:g}% of the AP {towards} {_amount(weather, value)}", covered, keep))
    if relative is not None:
        mean = [summary["under_weather"]["relative"]]
        verdicts.append(verdict(f"keep {relative * 100:g}% of the AP on average", mean, relative))
    return verdicts


def _amount(weather: str, value: float) -> str:
    return f"{value:,g} {AXES[weather].unit} of {AXES[weather].quantity}"


def _rounded(value: float) -> float:
    """Two significant digits: an interpolated point has no more."""
    return float(f"{value:.2g}")
