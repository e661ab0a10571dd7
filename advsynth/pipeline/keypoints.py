"""Which keypoints change places in a mirror, and keypoints after a move."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advsynth.datasets.records import Annotation
from advsynth.errors import InputError

_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


class FlipMaps:
    """For each category, the order of its keypoints in a mirror: its ``flip_idx``, or else what its names say."""

    def __init__(self, categories: Iterable[Mapping[str, Any]]) -> None:
        posed = [category for category in categories if category.get("keypoints") or category.get("flip_idx")]
        self._orders = {
            category["id"]: category.get("flip_idx") or _by_name(category["keypoints"]) for category in posed
        }
        self._names = {category["id"]: category["name"] for category in posed}

    def order(self, category_id: int, count: int | None = None) -> list[int]:
        """For each keypoint, the index of the one that takes its place."""
        order = self._orders.get(category_id)
        if not order or sorted(order) != list(range(count or len(order))):
            raise InputError(
                f"cannot mirror the keypoints of class {self._names.get(category_id, category_id)!r}: name them "
                "left_... and right_..., or give the category a flip_idx, or leave flips out"
            )
        return list(order)

    def check(self) -> None:
        """Refuse now if a class with keypoints could not be mirrored."""
        for category_id in self._orders:
            self.order(category_id)


def keypoint_rows(annotation: Annotation) -> NDArray[np.float64]:
    """K x 3: x, y and the flag of each of the annotation's keypoints."""
    try:
        return np.array(annotation.extra.get("keypoints") or (), dtype=np.float64).reshape(-1, 3)
    except (ValueError, TypeError) as error:
        raise InputError(f"annotation {annotation.id} has damaged keypoints: each needs x, y and a flag") from error


def keypoint_fields(xy: NDArray, flags: NDArray, order: list[int] | None) -> dict[str, Any]:
    """COCO's `keypoints` and `num_keypoints`. A point whose flag is 0 is unlabelled, and has no position."""
    rows = [
        (round(x, 2), round(y, 2), int(v)) if v else (0, 0, 0) for (x, y), v in zip(xy.tolist(), flags, strict=True)
    ]
    rows = [rows[index] for index in order] if order else rows
    return {"keypoints": [value for row in rows for value in row], "num_keypoints": int(np.count_nonzero(flags))}


def _by_name(names: Iterable[object]) -> list[int] | None:
    words = [
        tuple(word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", str(name))) for name in names
    ]
    mirrored = [tuple(_OTHER_SIDE.get(word, word) for word in name) for name in words]
    if mirrored == words or sorted(mirrored) != sorted(words) or len(set(words)) < len(words):
        return None
    return [words.index(name) for name in mirrored]
