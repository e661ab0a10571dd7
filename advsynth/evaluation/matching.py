"""Matching detections to labels by COCO's rules, once, into a value that can be scored and resampled many times.

COCO libraries keep their matches out of reach and know only size ranges. Scores by distance and on visible objects,
and bootstrap intervals, need the matches themselves. The tests hold the result to pycocotools'.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advsynth.checks import number
from advsynth.errors import InputError
from advsynth.evaluation.boxes import GroundTruth, ImageDetections, overlaps

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
COCO_MAX_DETECTIONS = 100
# Areas in pixels. Both ends belong to a range, as in COCO.
SIZES = {"small": (0.0, 32.0**2), "medium": (32.0**2, 96.0**2), "large": (96.0**2, math.inf)}
DISTANCES_M = {
    f"{near:g}-{far:g} m" if math.isfinite(far) else f"over {near:g} m": (near, far)
    for near, far in pairwise((0.0, 10.0, 25.0, 50.0, 100.0, math.inf))
}
EVERYTHING = "all"

TRUE_POSITIVE, FALSE_POSITIVE, IGNORED = 1, 0, -1

# Which labels count: a size, a distance or everything; and whether only the visible ones.
Subset = tuple[str, bool]


@dataclass(frozen=True, slots=True, eq=False)
class Matches:
    """What became of every detection of one run, at every IoU threshold and in every view.

    Detections are ordered by class, then by falling confidence.

    Attributes:
        images, photographs, conditions: One entry an image; see `GroundTruth`.
        class_names: What `label_class` and `found_class` index.
        max_detections: How many detections of one class were kept on one image.
        counted: For each view, which labels count in it.
        outcomes: For each view, thresholds x detections of TRUE_POSITIVE, FALSE_POSITIVE or IGNORED.
    """

    images: tuple[str, ...]
    photographs: tuple[str, ...]
    conditions: tuple[str, ...]
    class_names: tuple[str, ...]
    max_detections: int
    label_image: NDArray[np.intp]
    label_class: NDArray[np.intp]
    counted: Mapping[Subset, NDArray[np.bool_]]
    found_image: NDArray[np.intp]
    found_class: NDArray[np.intp]
    found_score: NDArray[np.float64]
    outcomes: Mapping[Subset, NDArray[np.int8]]


def match(
    labels: Sequence[GroundTruth],
    found: Sequence[ImageDetections],
    class_names: Mapping[int, str],
    *,
    max_detections: int | None = None,
    breakdowns: bool = True,
) -> Matches:
    """Match each image's detections to its labels.

    Args:
        class_names: Name by category id. Categories of one name are one class; those left out are not scored.
        max_detections: Kept for each class on each image. By default COCO's 100, or three times the largest number
            of labels where that is more than 100.
        breakdowns: Whether to match by size and distance too.
    """
    if len(labels) != len(found):
        raise InputError(f"there are {len(labels)} images but {len(found)} sets of detections")
    if not labels:
        raise InputError("there are no images to score")
    names = tuple(dict.fromkeys(class_names.values()))
    index = {category_id: names.index(name) for category_id, name in class_names.items()}
    label_classes = [_classes(image.category_ids, index) for image in labels]
    if max_detections is None:
        densest = max(int(np.bincount(classes[classes >= 0], minlength=1).max()) for classes in label_classes)
        max_detections = COCO_MAX_DETECTIONS if densest <= COCO_MAX_DETECTIONS else 3 * densest
    number("max_detections", max_detections, 1)

    parts = [EVERYTHING]
    if breakdowns:
        parts += SIZES
        if any(not np.isnan(image.distances_m).all() for image in labels):
            parts += DISTANCES_M
    only_visible = (False, True) if any(not image.visible.all() for image in labels) else (False,)
    views = [(part, visible) for visible in only_visible for part in parts]
    reach_m = _reach_m(labels, label_classes, len(names))

    counted, outcomes, found_classes, scores = [], [], [], []
    for image, classes, detections in zip(labels, label_classes, found, strict=True):
        best, best_classes = _best_first(detections, index, max_detections)
        areas = best.boxes[:, 2] * best.boxes[:, 3]
        guessed_m = reach_m[best_classes] * max(image.width, 1) / np.sqrt(np.maximum(areas, 1e-6))
        inside = np.tile(_within(parts, areas, guessed_m), (len(only_visible), 1))
        counts = _within(parts, image.areas, image.distances_m) & ~image.crowd & (classes >= 0)
        counts = np.concatenate([counts & image.visible if visible else counts for visible in only_visible])
        iou = overlaps(best.boxes, image.boxes, image.crowd) * (best_classes[:, None] == classes)
        counted.append(counts)
        outcomes.append(_greedy(iou, counts, image.crowd, inside))
        found_classes.append(best_classes)
        scores.append(best.scores)

    found_class, found_score = np.concatenate(found_classes), np.concatenate(scores)
    order = np.lexsort((-found_score, found_class))
    numbers = np.arange(len(labels))
    return Matches(
        images=tuple(image.name for image in labels),
        photographs=tuple(image.photograph for image in labels),
        conditions=tuple(image.condition for image in labels),
        class_names=names,
        max_detections=max_detections,
        label_image=np.repeat(numbers, [len(classes) for classes in label_classes]),
        label_class=np.concatenate(label_classes),
        counted=dict(zip(views, np.concatenate(counted, axis=1), strict=True)),
        found_image=np.repeat(numbers, [len(some) for some in scores])[order],
        found_class=found_class[order],
        found_score=found_score[order],
        outcomes=dict(zip(views, np.concatenate(outcomes, axis=2).take(order, axis=2), strict=True)),
    )


def pair_up(
    labels: GroundTruth, found: ImageDetections, class_names: Mapping[int, str]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """At IoU 0.5: whether each label was hit, and the outcome of each detection, in the order given."""
    order = np.argsort(-found.scores, kind="stable")
    found_names, label_names = (
        np.array([class_names.get(key) for key in side.category_ids.tolist()], object) for side in (found, labels)
    )
    iou = overlaps(found.boxes, labels.boxes, labels.crowd) * (found_names[:, None] == label_names)
    taken = np.zeros((1, len(IOU_THRESHOLDS), len(labels.boxes)), bool)
    outcomes = _greedy(iou[order], ~labels.crowd[None], labels.crowd, np.ones((1, len(order)), bool), taken)
    return taken[0, 0], outcomes[0, 0, np.argsort(order)]


def _classes(category_ids: NDArray[np.int64], index: Mapping[int, int]) -> NDArray[np.intp]:
    return np.array([index.get(category_id, -1) for category_id in category_ids.tolist()], np.intp)


def _best_first(
    found: ImageDetections, index: Mapping[int, int], most: int
) -> tuple[ImageDetections, NDArray[np.intp]]:
    """The `most` surest detections of each scored class, and their classes."""
    classes = _classes(found.category_ids, index)
    order = np.lexsort((-found.scores, classes))
    ordered = classes[order]
    rank = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    kept = order[(ordered >= 0) & (rank < most)]
    return found.take(kept), classes[kept]


def _reach_m(
    labels: Sequence[GroundTruth], label_classes: Sequence[NDArray[np.intp]], count: int
) -> NDArray[np.float64]:
    """For each class, the distance at which an object's box would be as large as the image is wide.

    A false detection has no distance of its own. It counts at the one where labels of its class have its size.
    """
    sides = [np.sqrt(image.boxes[:, 2] * image.boxes[:, 3]) / max(image.width, 1) for image in labels]
    reach = np.concatenate([image.distances_m for image in labels]) * np.maximum(np.concatenate(sides), 1e-9)
    classes, known = np.concatenate(label_classes), ~np.isnan(reach)
    by_class = (reach[known & (classes == index)] for index in range(count))
    return np.array([np.median(values) if len(values) else np.nan for values in by_class], np.float64)


def _within(parts: Sequence[str], areas: NDArray[Any], distances_m: NDArray[Any]) -> NDArray[np.bool_]:
    """Parts x objects: whether the object belongs to the part."""
    inside = np.ones((len(parts), len(areas)), bool)
    for row, part in enumerate(parts):
        if part in SIZES:
            inside[row] = (areas >= SIZES[part][0]) & (areas <= SIZES[part][1])
        elif part in DISTANCES_M:
            inside[row] = (distances_m > DISTANCES_M[part][0]) & (distances_m <= DISTANCES_M[part][1])
    return inside


def _greedy(
    iou: NDArray[Any],
    counted: NDArray[np.bool_],
    crowd: NDArray[np.bool_],
    inside: NDArray[np.bool_],
    taken: NDArray[np.bool_] | None = None,
) -> NDArray[np.int8]:
    """Views x thresholds x detections: each detection in turn takes the best label that is still free.

    A label that counts is preferred to one that does not, which excuses the detection. So does lying outside the
    view. `taken` (views x thresholds x labels) is filled in if it is given.
    """
    unmatched = np.where(inside, FALSE_POSITIVE, IGNORED).astype(np.int8)
    outcomes = np.repeat(unmatched[:, None], len(IOU_THRESHOLDS), axis=1)
    if taken is None:
        taken = np.zeros((len(counted), len(IOU_THRESHOLDS), len(crowd)), bool)
    close = iou >= IOU_THRESHOLDS[0]
    for detection in np.flatnonzero(close.any(axis=1)):
        near = np.flatnonzero(close[detection])
        near = near[np.argsort(iou[detection, near], kind="stable")]
        preference = np.arange(1, len(near) + 1) + len(near) * counted[:, None, near]
        free = (iou[detection, near] >= IOU_THRESHOLDS[:, None]) & ~taken[:, :, near]
        view, threshold = np.nonzero(free.any(axis=2))
        label = near[(preference * free).argmax(axis=2)[view, threshold]]
        outcomes[view, threshold, detection] = np.where(counted[view, label], TRUE_POSITIVE, IGNORED)
        taken[view, threshold, label] = ~crowd[label]
    return outcomes
