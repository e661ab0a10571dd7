"""The change over an earlier run."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from advsynth.errors import InputError
from advsynth.evaluation import bootstrap
from advsynth.evaluation.folders import check_version
from advsynth.evaluation.matching import Matches
from advsynth.evaluation.metrics import FIGURES
from advsynth.evaluation.results import Results, parse_results, read_json

REPORT_FILE, PREDICTIONS_FILE = "evaluation.json", "predictions.json"

_GROUPS = ("by_condition", "by_class", "by_size", "by_distance")


@dataclass(frozen=True, slots=True)
class Baseline:
    """An earlier run: its report, its detections, or both."""

    name: str
    report: Mapping[str, Any] | None
    results: Results | None


def read_baseline(given: str | os.PathLike[str], confidence: float) -> Baseline:
    """From an output folder of `evaluate`, a report that it printed, or a COCO results file."""
    path = Path(given).expanduser()
    contents = read_json(path / REPORT_FILE if path.is_dir() else path)
    if isinstance(contents, list):
        return Baseline(path.name, None, parse_results(contents, path.name))
    if not (isinstance(contents, dict) and all(isinstance(contents.get(name), int | float) for name in FIGURES)):
        raise InputError(f"the baseline {path} is neither a report of `advsynth evaluate` nor a COCO results file")
    check_version(contents, path)
    if path.is_dir():
        return Baseline(path.name, contents, parse_results(read_json(path / PREDICTIONS_FILE), PREDICTIONS_FILE))
    check_operating_point(contents, confidence)
    return Baseline(path.name, contents, None)


def check_operating_point(report: Mapping[str, Any], confidence: float) -> None:
    """Raise if the report's precision and recall were taken at another confidence."""
    theirs = _part(report, "operating_point").get("confidence", confidence)
    if theirs != confidence:
        raise InputError(f"the baseline was scored at confidence {theirs}, not {confidence}; use the same --confidence")


def digest_of(report: Mapping[str, Any]) -> str | None:
    """What identifies the images and labels that the report was scored on."""
    return _part(report, "dataset").get("digest")


def change(report: Mapping[str, Any], baseline: Mapping[str, Any]) -> dict[str, Any]:
    """Each figure less the baseline's, in the report's own layout, for the rows that both have."""
    result = _row_change(report, baseline)
    for group in _GROUPS:
        theirs = _part(baseline, group)
        result[group] = {
            name: _row_change(row, _part(theirs, name)) for name, row in report[group].items() if name in theirs
        }
    return result


def change_intervals(matches: Matches, baseline: Matches) -> dict[str, Any]:
    """Paired 95% intervals of the change in both mAPs."""
    return {
        "map50": bootstrap.difference(matches, baseline, "map50").to_record(),
        "map50_95": bootstrap.difference(matches, baseline, "map50_95").to_record(),
    }


def _row_change(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, Any]:
    result = {name: ours[name] - theirs[name] for name in FIGURES if isinstance(theirs.get(name), int | float)}
    for inner in ("weighted", "visible"):
        if ours.get(inner) and _part(theirs, inner):
            result[inner] = _row_change(ours[inner], theirs[inner])
    return result


def _part(record: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    part = record.get(key)
    return part if isinstance(part, Mapping) else {}
