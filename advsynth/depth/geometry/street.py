"""Depth at eye level: flat ground, and buildings and trees that stand upright on it."""

import cv2
import numpy as np

from advsynth.depth.geometry.frame import Frame
from advsynth.depth.geometry.view import View
from advsynth.depth.refine import Map, spread

ROADSIDE_M = 11.0
SKYLINE_M = 12.0
FARTHEST_M = 300.0


def street_inverse(frame: Frame, view: View, ground: Map) -> Map:
    """Inverse depth of everything but the sky and the labelled objects."""
    x, _ = frame.rays()
    rise = -frame.descent(view.camera)
    solid = rise > 0 if view.sky is None else (rise > 0) & ~view.sky.open
    skyline = solid.sum(axis=0, dtype=np.float32)[None] / frame.lens.fy / SKYLINE_M
    skyline = cv2.blur(skyline, (frame.span(0.15), 1))
    columns = np.sqrt((np.abs(x) / ROADSIDE_M + 0.01) * skyline) + 1 / FARTHEST_M
    upright = np.repeat(columns, len(rise), axis=0)
    return np.maximum(spread(upright, None, frame.pixels, frame.span(0.1), 8), ground)
