"""Carrying a change that was made to a small copy over to the whole photograph."""

import cv2
import numpy as np
from numpy.typing import NDArray

_WINDOW_PX = 5
# Where the small copy varies by less than about 8 grey levels it tells nothing about contrast, which is then kept.
_FLAT_VARIANCE = 8.0**2
# No edge is turned over or wiped out, and no noise is much amplified.
_GAINS = (0.1, 1.5)


def carry_change(photograph: NDArray[np.uint8], before: NDArray[np.uint8], after: NDArray[np.uint8]) -> NDArray:
    """Do to `photograph` what turned its small copy `before` into `after`.

    Around each small pixel the change is fitted as a gain and an offset for each channel, as in a guided filter.
    Those are smooth, so they can be enlarged, and every edge of the result is one of the photograph's own.
    """
    if before.shape == photograph.shape:
        return after
    old, new = before.astype(np.float32), after.astype(np.float32)
    old_mean, new_mean = _mean(old), _mean(new)
    covariance, variance = _mean(old * new) - old_mean * new_mean, _mean(old * old) - old_mean**2
    # Flat parts lean on the gain of the edges around them, so that a veil dims fine detail too.
    wide = (0, 0), max(before.shape) / 12
    usual = (cv2.GaussianBlur(covariance, *wide) + 1) / (cv2.GaussianBlur(variance, *wide) + 1)
    gain = np.clip((covariance + _FLAT_VARIANCE * usual) / (variance + _FLAT_VARIANCE), *_GAINS)
    offset = new_mean - gain * old_mean
    result: NDArray = cv2.resize(_mean(gain), photograph.shape[1::-1])
    result *= photograph
    result += cv2.resize(_mean(offset), photograph.shape[1::-1])
    return np.rint(result.clip(0, 255, out=result), out=result).astype(np.uint8)


def _mean(values: NDArray) -> NDArray:
    return cv2.blur(values, (_WINDOW_PX, _WINDOW_PX))
