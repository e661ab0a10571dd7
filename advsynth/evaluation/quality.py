"""How close an image is to its clear pair: PSNR and SSIM, on 8-bit sRGB values."""

import math
import statistics
from collections.abc import Iterable, Mapping

import cv2
import numpy as np
from numpy.typing import NDArray

from advsynth.errors import InputError
from advsynth.evaluation.predictors.base import Pixels

# Equal images have an infinite PSNR, which no mean and no JSON file could hold.
MAX_PSNR_DB = 100.0
EVERY_CONDITION = "all"

_WINDOW_PX, _WINDOW_SIGMA_PX = 11, 1.5
_STEADY_MEAN, _STEADY_VARIANCE = (0.01 * 255) ** 2, (0.03 * 255) ** 2


def psnr(image: Pixels, clear: Pixels) -> float:
    """The peak signal-to-noise ratio in decibels, over all channels; at most `MAX_PSNR_DB`."""
    _check(image, clear)
    error = cv2.norm(image, clear, cv2.NORM_L2SQR) / image.size
    return min(10 * math.log10(255**2 / error), MAX_PSNR_DB) if error else MAX_PSNR_DB


def ssim(image: Pixels, clear: Pixels) -> float:
    """Wang's structural similarity under an 11 px Gaussian window: the mean over channels and over whole windows.

    Along a side too short for one window, the mirrored border serves.
    """
    _check(image, clear)
    inside = tuple(
        slice(_WINDOW_PX // 2, -(_WINDOW_PX // 2)) if side >= _WINDOW_PX else slice(None) for side in image.shape[:2]
    )

    def mean(values: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.asarray(cv2.GaussianBlur(values, (_WINDOW_PX, _WINDOW_PX), _WINDOW_SIGMA_PX)[inside], np.float32)

    channels = []
    for channel in range(image.shape[2]):
        # About mid-grey, float32 keeps enough digits of a variance.
        x, y = (each[..., channel] - np.float32(128) for each in (image, clear))
        mean_x, mean_y = mean(x), mean(y)
        structure = 2 * (mean(x * y) - mean_x * mean_y) + _STEADY_VARIANCE
        structure /= mean(x * x + y * y) - mean_x**2 - mean_y**2 + _STEADY_VARIANCE
        mean_x, mean_y = mean_x + 128, mean_y + 128
        structure *= (2 * mean_x * mean_y + _STEADY_MEAN) / (mean_x**2 + mean_y**2 + _STEADY_MEAN)
        channels.append(float(structure.mean(dtype=np.float64)))
    return statistics.fmean(channels)


def compare(given: Pixels, restored: Pixels, clear: Pixels) -> dict[str, float]:
    """``psnr`` and ``ssim`` of the restored image, and ``input_psnr`` and ``input_ssim`` of the one given."""
    return {
        "psnr": psnr(restored, clear),
        "ssim": ssim(restored, clear),
        "input_psnr": psnr(given, clear),
        "input_ssim": ssim(given, clear),
    }


def mean_by_condition(compared: Iterable[tuple[str, Mapping[str, float]]]) -> dict[str, dict[str, float]]:
    """The mean of each metric over all images and, if there are several conditions, in each. Empty for no images."""
    groups: dict[str, list[Mapping[str, float]]] = {}
    for condition, metrics in compared:
        for name in dict.fromkeys((EVERY_CONDITION, condition)):
            groups.setdefault(name, []).append(metrics)
    # One condition alone would repeat the row of all images.
    groups = {name: rows for name, rows in groups.items() if name == EVERY_CONDITION or rows != groups[EVERY_CONDITION]}
    return {name: {key: statistics.fmean(row[key] for row in rows) for key in rows[0]} for name, rows in groups.items()}


def _check(image: Pixels, clear: Pixels) -> None:
    if image.shape != clear.shape or image.ndim != 3 or not image.dtype == clear.dtype == np.uint8:
        raise InputError(
            f"images to compare are uint8 of one H x W x C shape, not {image.dtype} {image.shape} "
            f"and {clear.dtype} {clear.shape}"
        )
