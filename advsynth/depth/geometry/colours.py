"""Tell a thing from its background by the colours that each has in this one image."""

import cv2
import numpy as np
from numpy.typing import NDArray

from advsynth.depth.arrays import Map, Pixels

_LEVELS, _HUES = 12, 17


def _blur_matrix(size: int) -> NDArray[np.float64]:
    return np.exp(-(np.subtract.outer(np.arange(size), np.arange(size)) ** 2) / 0.8)


_BLUR_LEVELS, _BLUR_HUES = _blur_matrix(_LEVELS), _blur_matrix(_HUES)
# Bins are finest near black and near grey, where most outdoor colours lie.
_CHROMA = np.rint(np.arcsinh((np.arange(256) - 128) / 6) * 2.6).clip(-8, 8) + 8
_BINS = np.dstack([np.floor((np.arange(256) / 256) ** 0.7 * _LEVELS), _CHROMA, _CHROMA]).astype(np.uint8)


def colour_bins(pixels: Pixels) -> NDArray[np.intp]:
    """Each pixel's cell in a coarse colour space."""
    level, red, blue = cv2.split(cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb), _BINS))
    return ((level.astype(np.int16) * _HUES + red) * _HUES + blue).astype(np.intp)


def colour_odds(bins: NDArray[np.intp], inside: NDArray, outside: NDArray) -> Map:
    """Log odds, within about 4 of 0, that a pixel's colour is of the pixels weighted by `inside` and not `outside`."""
    fractions = []
    for weights in (inside, outside):
        exact = np.bincount(bins.ravel(), weights.ravel(), _LEVELS * _HUES**2).reshape(_LEVELS, -1)
        counts = _BLUR_HUES @ (_BLUR_LEVELS @ exact).reshape(_LEVELS, _HUES, _HUES) @ _BLUR_HUES
        fractions.append(counts.ravel() / (counts.sum() + 1e-9))
    doubt = 0.02 * (fractions[0] + fractions[1]) + 1e-5
    return np.log((fractions[0] + doubt) / (fractions[1] + doubt)).astype(np.float32)[bins]


def blend_nearer(inverse: Map, near: float | Map, matte: Map) -> Map:
    """Bring `inverse` forward to `near` where `matte` is 1. Doubt falls between the two in ratio, not in 1 / z.

    A tenth of a near thing's 1 / z would clear a ring of haze around it, so far things count as at most 8 times
    farther until the matte has nearly gone.
    """
    far = np.maximum(inverse, near / 8)
    blended = far * np.exp(matte * np.log(np.maximum(near / far, 1)))
    return blended + (inverse - far) * np.maximum(1 - 3 * matte, 0)
