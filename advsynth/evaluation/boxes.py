"""The two things that are compared on an image: its labels, and what a detector found."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from advsynth.datasets.provenance import additions, condition_of, every_label, source_image_of
from advsynth.datasets.records import Annotation, ImageRecord
from advsynth.errors import InputError


@dataclass(frozen=True, slots=True, eq=False)
class ImageDetections:
    """Detections on one image, in the dataset's terms.

    Attributes:
        boxes: N x 4: x, y, width and height in pixels.
        scores: N confidences.
        category_ids: N category ids of the dataset.
    """

    boxes: NDArray[np.float64]
    scores: NDArray[np.float64]
    category_ids: NDArray[np.int64]

    @classmethod
    def of(cls, boxes: ArrayLike = (), scores: ArrayLike = (), category_ids: ArrayLike = ()) -> Self:
        """Checked detections from lists or arrays; with no arguments, none."""
        found = cls(
            np.asarray(boxes, np.float64).reshape(-1, 4),
            np.asarray(scores, np.float64).reshape(-1),
            np.asarray(category_ids, np.int64).reshape(-1),
        )
        counts = len(found.boxes), len(found.scores), len(found.category_ids)
        if len(set(counts)) > 1:
            raise InputError("detections have {} boxes, {} scores and {} classes".format(*counts))
        if not (np.isfinite(found.boxes).all() and np.isfinite(found.scores).all()):
            raise InputError("a detection has a box or a score that is not a finite number")
        return found

    def take(self, which: NDArray[Any]) -> Self:
        """The detections that a mask or an index array picks."""
        return type(self)(self.boxes[which], self.scores[which], self.category_ids[which])


@dataclass(frozen=True, slots=True, eq=False)
class GroundTruth:
    """The labels of one image, as arrays.

    Attributes:
        name: The image's identity.
        photograph: What it was made from. Variants of one photograph share this, and are resampled together.
        areas: The labels' own ``area`` where they state one, as COCO's size classes use, else that of the box.
        crowd: Regions that are neither hit nor missed, and that excuse the detections inside them.
        visible: False where the weather left too little contrast to see the object.
        distances_m: inf against the sky, NaN where unknown.
    """

    name: str
    photograph: str
    condition: str
    width: int
    boxes: NDArray[np.float64]
    category_ids: NDArray[np.int64]
    areas: NDArray[np.float64]
    crowd: NDArray[np.bool_]
    visible: NDArray[np.bool_]
    distances_m: NDArray[np.float64]

    @classmethod
    def of(cls, record: ImageRecord) -> Self:
        """Every label of the image, with what advsynth recorded about it."""
        labels = every_label(record)
        return cls(
            name=record.source,
            photograph=source_image_of(record),
            condition=condition_of(record),
            width=record.width,
            boxes=np.array([label.bbox for label in labels], np.float64).reshape(-1, 4),
            category_ids=np.array([label.category_id for label in labels], np.int64),
            areas=np.array([_area(label) for label in labels], np.float64),
            crowd=np.array([_is_crowd(label) for label in labels], bool),
            visible=np.array([additions(label).get("visible", True) for label in labels], bool),
            distances_m=np.array([_distance_m(label) for label in labels], np.float64),
        )


def overlaps(found: NDArray[np.float64], labelled: NDArray[np.float64], crowd: NDArray[np.bool_]) -> NDArray[Any]:
    """IoU of each found box (rows) with each labelled one. With a crowd it is the share of the box inside."""
    a, b = found[:, None], labelled[None]
    sides = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    shared = np.maximum(sides[..., 0], 0) * np.maximum(sides[..., 1], 0)
    own = a[..., 2] * a[..., 3]
    union = np.where(crowd, own, own + b[..., 2] * b[..., 3] - shared)
    return np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0)


def _area(label: Annotation) -> float:
    stated = label.extra.get("area")
    return stated if isinstance(stated, int | float) and stated > 0 else label.bbox[2] * label.bbox[3]


def _is_crowd(label: Annotation) -> bool:
    # A dataset written for training may mark an erased object as a crowd. It is still an object that can be missed.
    return additions(label).get("source_iscrowd", label.extra.get("iscrowd")) in (1, "1")


def _distance_m(label: Annotation) -> float:
    distance = additions(label).get("distance_m", math.nan)
    return math.inf if distance is None else distance
