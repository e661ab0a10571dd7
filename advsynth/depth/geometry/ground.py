"""Read the ground plane back from a depth map."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from advsynth.depth.arrays import Map
from advsynth.depth.geometry.frame import Frame
from advsynth.scene import Camera

Values = NDArray[np.float64]

_BANDS = 24


def ground_profile(frame: Frame, camera: Camera, inverse: Map) -> tuple[Values, Values]:
    """The descent of bands of pixels below the horizon, and `inverse` on the ground in each. Empty with no ground.

    Everything else stands in front of the ground, so the ground is the far side of each band.
    """
    descent = frame.descent(camera)[::2, ::2].ravel()
    order = np.argsort(descent, kind="stable")
    order = order[descent[order] > max(0.02, 0.2 * descent.max())]
    if len(order) < 8 * _BANDS:
        return np.empty(0), np.empty(0)
    bands = order[len(order) % _BANDS :].reshape(_BANDS, -1)
    values = np.percentile(inverse[::2, ::2].ravel()[bands], 30, axis=1)
    return np.percentile(descent[bands], 30, axis=1).astype(np.float64), values.astype(np.float64)


def rising_line(x: Values, y: Values) -> tuple[float, float] | None:
    """Slope and offset of y on x by repeated medians, which bears half the points being wrong.

    None if the points are too few or too close together to give a slope, or if it does not rise.
    """
    if len(x) < 3 or np.subtract(*np.percentile(x, [90, 10])) <= 0.15 * np.abs(x).max():
        return None
    run = x[:, None] - x
    slopes = (y[:, None] - y) / np.where(np.abs(run) > 0.02 * np.ptp(x), run, np.nan)
    slope = float(np.median(np.nanmedian(slopes, axis=1)))
    return (slope, float(np.median(y - slope * x))) if slope > 0 else None


def settle_camera(frame: Frame, given: Camera, guessed: Camera, inverse: Map) -> Camera:
    """The camera whose ground plane is the ground of `inverse`. The pitch and height of `given` are kept."""
    descent, ground = ground_profile(frame, guessed, inverse)
    camera = guessed
    if given.pitch_deg is None and (line := rising_line(descent, ground)):
        slope, offset = line
        right, down, forward = guessed.down
        pitch = math.atan2(-(slope * forward + offset), slope * math.hypot(right, down))
        camera = replace(guessed, pitch_deg=math.degrees(pitch))
        descent, ground = ground_profile(frame, camera, inverse)
    seen = ground > 0
    if given.height_m is None and seen.any():
        camera = replace(camera, height_m=float(np.clip(np.median(descent[seen] / ground[seen]), 0.01, 20_000)))
    return camera
