"""A sweep's results in sentences, and whether they meet the user's thresholds."""

from collections.abc import Collection, Mapping
from typing import Any

from advsynth.evaluation.stress.curves import ALREADY_BROKEN, NOT_REACHED, REACHED, ROUNDING
from advsynth.evaluation.stress.levels import AXES

Record = Mapping[str, Any]

NO_CLEAR_AP = "finds nothing even in clear weather, so it has no breaking point"

# Resampling fewer photographs than this gives intervals that are much too narrow.
FEW_PHOTOGRAPHS = 20
WEAK_AP = 0.05

_SCALE_WORDS = {
    "measured": "measured",
    "camera": "worked out from the camera's height",
    "objects": "estimated from the sizes of labelled objects",
    "assumed": "assumed",
}


def add_words(weather: str, sweep: dict[str, Any], keep: float) -> None:
    """Give a sweep its ``sentence``, and its breaking point a ``text`` and an ``interval_text``."""
    point = sweep["breaking_point"]
    sweep["sentence"] = _sentence(weather, sweep, keep)
    point["text"] = _point_words(weather, sweep, point) if point["status"] == REACHED else point["status"]
    point["interval_text"] = _interval_words(weather, sweep)


def _sentence(weather: str, sweep: Record, keep: float) -> str:
    """Such as ``keeps 80% of its AP down to 140 m of visibility``."""
    point, levels = sweep["breaking_point"], sweep["levels"]
    share, towards = f"{keep * 100:g}% of its AP", "down to" if AXES[weather].direction < 0 else "up to"
    if point["status"] == REACHED:
        return f"keeps {share} {towards} {_amount(weather, _rounded(point['value']))}"
    if point["status"] == NOT_REACHED:
        return f"keeps {share} at every level tried, {towards} {_amount(weather, levels[-1]['value'])}"
    if point["status"] == ALREADY_BROKEN:
        return f"is already below {share} at {_amount(weather, levels[0]['value'])}, the mildest level tried"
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


def headline(sweeps: Mapping[str, Record]) -> str:
    """The sentence of the first weather that breaks the detector, or else of the first."""
    broken = [sweep for sweep in sweeps.values() if sweep["breaking_point"]["status"] != NOT_REACHED]
    return str((broken or list(sweeps.values()))[0]["sentence"])


def metres_sentence(scale_sources: Mapping[str, int]) -> str:
    """Where the metres came from, and what that means for the figures."""
    counted = sorted(scale_sources.items(), key=lambda item: -item[1])
    how = [
        _SCALE_WORDS[source] + (f" ({count:,} of the photographs)" if counted[1:] else "") for source, count in counted
    ]
    if set(scale_sources) == {"measured"}:
        return "Distances were measured."
    caveat = "If they are off by some factor, so is every visibility."
    return f"Distances were {'' if 'measured' in scale_sources else 'not measured but '}{', or '.join(how)}. {caveat}"


def caveats(photographs: int, weathers: Collection[str], *, clear_ap: float, trained_on: int, depth: str) -> list[str]:
    """What else keeps the figures from being taken at their word."""
    found = []
    if trained_on:
        found.append(f"The model was trained on {trained_on:,} of the photographs, which flatters it.")
    if photographs < FEW_PHOTOGRAPHS:
        found.append(f"With fewer than {FEW_PHOTOGRAPHS} photographs, the intervals are too narrow to rely on.")
    if 0 < clear_ap < WEAK_AP:
        found.append(f"The clear AP is only {clear_ap:.3f}, so shares of it are mostly chance.")
    if depth == "geometry":
        found.append("Geometry depth outlines only labelled objects, which may stand out and flatter the model.")
    if {"rain", "snow"} & set(weathers):
        found.append("Streaks and flakes are drawn stronger than physics, so use their rates to compare detectors.")
    return found


def check_thresholds(
    summary: Record, keep: float, required: Mapping[str, float], relative: float | None
) -> list[dict[str, Any]]:
    """Each threshold in words, the lowest share of clear AP that it covers, and whether that is enough."""

    def verdict(requirement: str, shares: list[Record | None], least: float) -> dict[str, Any]:
        lowest = min((share["value"] for share in shares if share), default=None)
        return {
            "requirement": requirement,
            "share": lowest,
            "passed": lowest is not None and lowest >= least - ROUNDING,
        }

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
    """Two significant figures: an interpolated point has no more."""
    return float(f"{value:.2g}")
