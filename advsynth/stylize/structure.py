"""Whether each labelled object is still where its label says, after a styliser has changed the image."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from advsynth.datasets.masks import box_window
from advsynth.depth.arrays import Mask, Pixels, as_pixels
from advsynth.errors import InputError
from advsynth.rendering import VISIBLE_CONTRAST, ObjectState

# An object is intact while its edges correlate this well with the source's.
INTACT_STRUCTURE = 0.7

# A larger object is shrunk to this, so that its shape counts and not the texture painted on it.
_SIDE_PX = 24
# What lies around the box, so that an outline which touches it is seen whole.
_MARGIN_PX = 4
_BLUR_PX = 0.8
# Slopes below this many grey levels a pixel are rounding and compression.
_NOISE = 0.1
# A direction with less of the edges than this, as along a pole, is not judged.
_LEAST_EDGE_FRACTION = 0.05


@dataclass(frozen=True, slots=True)
class Structure:
    """One object, compared with the source.

    Attributes:
        score: The correlation of its edges with the source's under the best change of colours, from 0 to 1: the
            lower of that of its upright edges and that of its level ones.
        contrast: The strength of the source's edges that are left, as a fraction of what they had; at most 1.
    """

    score: float
    contrast: float

    @property
    def intact(self) -> bool:
        """Whether `score` reaches `INTACT_STRUCTURE`. An object that was erased or moved does not."""
        return self.score >= INTACT_STRUCTURE


def check_structure(
    source: Pixels, stylized: Pixels, boxes: ArrayLike, masks: Sequence[Mask | None] | None = None
) -> list[Structure]:
    """Compare each object in two RGB images of one size. A change of colour or a veil leaves the score near 1.

    Args:
        boxes: N x 4: x, y, width and height in pixels.
        masks: For each box, None or a mask over its window, so that the background in the box does not count.
    """
    source, stylized = as_pixels(source), as_pixels(stylized)
    if source.shape != stylized.shape:
        raise InputError(f"the images to compare differ in shape: {source.shape} and {stylized.shape}")
    height, width = source.shape[:2]
    rows = np.asarray(boxes, np.float64).reshape(-1, 4)
    pairs = zip(rows.tolist(), masks or [None] * len(rows), strict=True)
    return [_compare(source, stylized, box_window((x, y, w, h), width, height), mask) for (x, y, w, h), mask in pairs]


def _compare(source: NDArray, stylized: NDArray, window: tuple[int, int, int, int], mask: NDArray | None) -> Structure:
    left, top, right, bottom = window
    columns, inner_columns, width = _span(left, right, source.shape[1])
    rows, inner_rows, height = _span(top, bottom, source.shape[0])
    own = np.zeros(source[rows, columns].shape[:2], np.float32)
    if mask is not None and mask.any():
        own[inner_rows, inner_columns] = cv2.resize(mask.astype(np.float32), (right - left, bottom - top))
    else:
        own[inner_rows, inner_columns] = 1
    weight = _small(own, (width, height))[..., None]
    before, after = (_slopes(_small(image[rows, columns], (width, height)), weight) for image in (source, stylized))
    noise = _NOISE**2 * float((weight**2).sum())
    energies = (before**2).sum(axis=(1, 2))
    if energies.sum() < 20 * noise:
        return Structure(1.0, 1.0)  # The source shows nothing here that could be lost.
    # Upright and level edges must each be kept, or a horizon behind an erased object would speak for it.
    judged = energies >= _LEAST_EDGE_FRACTION * energies.sum()
    score = min(_explained(before[way], after[way], noise) / energies[way] for way in np.flatnonzero(judged))
    contrast = _explained(after.reshape(-1, 3), before.reshape(-1, 3), noise) / energies.sum()
    return Structure(*(round(min(float(fraction) ** 0.5, 1.0), 4) for fraction in (score, contrast)))


def _explained(wanted: NDArray, given: NDArray, noise: float) -> float:
    """The sum of squares in `wanted` that the best mix of the three channels of `given` accounts for."""
    shared = given.T @ wanted
    return float(np.trace(shared.T @ np.linalg.solve(given.T @ given + noise * np.eye(3), shared)))


def _span(start: int, stop: int, limit: int) -> tuple[slice, slice, int]:
    """Along one axis: the box with its margin, the box within that, and the length that both are compared at."""
    scale = min(1.0, _SIDE_PX / (stop - start))
    margin = round(_MARGIN_PX / scale)
    first, last = max(start - margin, 0), min(stop + margin, limit)
    return slice(first, last), slice(start - first, stop - first), max(round((last - first) * scale), 1)


def _small(window: NDArray, size: tuple[int, int]) -> NDArray:
    shrunk = cv2.resize(window.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(shrunk, (0, 0), _BLUR_PX)


def _slopes(window: NDArray, weight: NDArray) -> NDArray:
    """2 x pixels x 3: the change across and down, in grey levels a pixel, times each pixel's `weight`."""
    slopes = np.stack([cv2.Sobel(window, cv2.CV_32F, *order, scale=1 / 8) for order in ((1, 0), (0, 1))]).astype(float)
    return (slopes * weight).reshape(2, -1, 3)


@dataclass(frozen=True, slots=True)
class StylizedState(ObjectState):
    """An object's state in a stylised image, with its `Structure` score. It is `visible` only if `intact` too."""

    structure: float
    intact: bool


def with_structure(state: ObjectState, structure: Structure) -> StylizedState:
    """Add the styliser's part to what the weather did after it. Their losses of contrast multiply."""
    contrast = round(state.contrast * structure.contrast, 4)
    left = replace(state, contrast=contrast, visible=structure.intact and contrast >= VISIBLE_CONTRAST)
    return StylizedState(**asdict(left), structure=structure.score, intact=structure.intact)
