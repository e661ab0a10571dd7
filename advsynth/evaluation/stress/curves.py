"""From the matches at each level to curves, means and breaking points, all with intervals."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from advsynth.evaluation.bootstrap import Metric, estimate, resample
from advsynth.evaluation.metrics import Floats, Scores
from advsynth.evaluation.stress.levels import AXES, Axis, Level
from advsynth.progress import OnProgress

REACHED, NOT_REACHED, ALREADY_BROKEN, UNDEFINED = "reached", "not reached", "already broken", "undefined"

# A share that equals the one to keep must not fall short of it by rounding.
ROUNDING = 1e-9


@dataclass(frozen=True, slots=True)
class AnalysisSettings:
    """How a sweep is summed up: the metric, the share of its clear value to keep, and the bootstrap."""

    metric: Metric
    keep: float
    resamples: int
    seed: int


def crossing(severities: Floats, shares: Floats, keep: float) -> Floats:
    """For each column of `shares` (levels x resamples): the severity at which it first falls below `keep`.

    It is interpolated between the two levels around it: inf if it never falls, -inf if it starts below, NaN if the
    shares are. A later recovery does not count.
    """
    below = shares < keep - ROUNDING
    after = below.argmax(axis=0)
    before, columns = np.maximum(after - 1, 0), np.arange(shares.shape[1])
    held, fallen = shares[before, columns], shares[after, columns]
    along = np.clip((held - keep) / np.where(after > 0, held - fallen, 1.0), 0, 1)
    point = severities[before] + along * (severities[after] - severities[before])
    return np.select([np.isnan(shares[0]), below[0], ~below.any(axis=0)], [np.nan, -np.inf, np.inf], point)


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
            "levels": [{"value": level.value, **mean_over([level]), **_figures(scores[level])} for level in levels],
            "mean": mean_over(levels),
            "breaking_point": _breaking_point(points, axis),
        }
    everything = [level for levels in plan.values() for level in levels]
    return {
        "clear": {"ap": _estimate(samples[None]), **_figures(scores[None])},
        "under_weather": {"levels": len(everything), **mean_over(everything)},
        "sweeps": sweeps,
    }


def _figures(scores: Scores) -> dict[str, Any]:
    by_class = {
        name: {"labels": row.labels, "map50": row.map50, "map50_95": row.map50_95}
        for name, row in scores.by_class.items()
    }
    return scores.overall.to_record() | {"by_class": by_class}


def _estimate(values: Floats) -> dict[str, float] | None:
    return None if np.isnan(values[0]) else estimate(values).to_record()


def _breaking_point(severities: Floats, axis: Axis) -> dict[str, Any]:
    def point(severity: float) -> dict[str, Any]:
        if math.isfinite(severity):
            return {"status": REACHED, "value": axis.value(severity)}
        return {"status": NOT_REACHED if severity > 0 else ALREADY_BROKEN, "value": None}

    if np.isnan(severities[0]):
        return {"status": UNDEFINED, "value": None, "interval": None}
    found = estimate(severities)
    return point(found.value) | {"interval": {"mildest": point(found.low), "harshest": point(found.high)}}
