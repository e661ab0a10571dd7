"""The photographs on which weather costs a detector most."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from advsynth.evaluation.boxes import GroundTruth
from advsynth.evaluation.matching import pair_up
from advsynth.evaluation.pictures import marks
from advsynth.evaluation.stress.curves import ROUNDING
from advsynth.evaluation.stress.levels import Level
from advsynth.evaluation.stress.sweep import Stage, Trials
from advsynth.reports.detections import draw_detections
from advsynth.reports.drawing import encoded

_PICTURE_SIDE = 720


def worst_failures(
    trials: Trials, summary: Mapping[str, Any], scored: Mapping[int, str], keep: float, confidence: float, count: int
) -> list[dict[str, Any]]:
    """For each weather, the photographs that lose most of the objects found in clear air; no photograph twice.

    They are taken at the first level past the breaking point, or else the harshest: in a white-out every one fails.
    """
    labels = [GroundTruth.of(record) for record in trials.images]

    def hits(level: Level | None) -> list[np.ndarray]:
        sure = (found.take(found.scores >= confidence) for found in trials.found[level])
        return [pair_up(image, found, scored)[0] for image, found in zip(labels, sure, strict=True)]

    in_clear = hits(None)
    failures: list[dict[str, Any]] = []
    for weather, sweep in summary["sweeps"].items():
        broken = [at for at in sweep["levels"] if at["relative"] and at["relative"]["value"] < keep - ROUNDING]
        level = Level(weather, (broken[0] if broken else sweep["levels"][-1])["value"])
        shown = {failure["source"] for failure in failures}
        candidates = [
            {"source": image.name, "weather": weather, "value": level.value}
            | {"found_in_clear": int(before.sum()), "lost": int((before & ~after).sum())}
            for image, before, after in zip(labels, in_clear, hits(level), strict=True)
            if (before & ~after).any() and image.name not in shown
        ]
        failures += sorted(candidates, key=lambda failure: (-failure["lost"], failure["found_in_clear"]))[:count]
    return failures


def failure_pictures(
    failures: Sequence[Mapping[str, Any]], trials: Trials, stage: Stage, scored: Mapping[int, str], confidence: float
) -> list[tuple[bytes, bytes]]:
    """For each failure, JPEG files of the photograph in clear air and in the weather, with the detections on them."""
    position = {record.source: index for index, record in enumerate(trials.images)}
    pairs = []
    for failure in failures:
        index = position[failure["source"]]
        scene = stage.load(trials.images[index])
        pictures = []
        for level in (None, Level(failure["weather"], failure["value"])):
            shown = marks(GroundTruth.of(scene.record), trials.found[level][index], scored, confidence)
            pictures.append(encoded(draw_detections(scene.under(level)[0], shown, _PICTURE_SIDE), ".jpg"))
        pairs.append((pictures[0], pictures[1]))
    return pairs
