"""Depth from the air: far ground, with towers and wires in front of it."""

import cv2
import numpy as np

from advsynth.depth.geometry.frame import Frame
from advsynth.depth.refine import Map, ramp

STRUCTURE_M = 12.0


def aerial_inverse(frame: Frame, ground: Map) -> Map:
    """Inverse depth of everything but the sky and the labelled objects."""
    sharp = cv2.GaussianBlur(cv2.magnitude(frame.dx, frame.dy), (0, 0), frame.span(0.02))
    ground = np.maximum(ground, 1 / 2000)
    return ground + ramp(sharp, 6, 16) * np.maximum(1 / STRUCTURE_M - ground, 0)
