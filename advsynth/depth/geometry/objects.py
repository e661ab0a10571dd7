"""Labelled objects: how far each is, and which pixels of its box it covers."""

import numpy as np
from numpy.typing import NDArray

from advsynth.depth.geometry.frame import Frame
from advsynth.depth.geometry.view import View
from advsynth.depth.refine import Map, ramp, spread


def object_inverses(frame: Frame, view: View, ground: Map) -> NDArray[np.float64]:
    """Each object's inverse distance."""
    left, top, right, bottom = frame.corners.T
    feet = ground[np.minimum(bottom.astype(int), len(ground) - 1), ((left + right) / 2).astype(int)]
    guess = np.clip(np.hypot(right - left, bottom - top) / frame.lens.fx / 2.0, 1 / 25, 1 / 8)
    sized = frame.sized_inverse
    return np.maximum(feet, np.where(np.isnan(sized), guess, sized))


def place_objects(frame: Frame, inverse: Map, distances: NDArray[np.float64]) -> Map:
    """Draw the objects into `inverse`, far ones first."""
    for index in np.argsort(distances, kind="stable"):
        left, top, right, bottom = frame.corners[index]
        window = np.s_[int(top) : int(bottom) + 1, int(left) : int(right) + 1]
        rows, columns = np.ogrid[: inverse[window].shape[0], : inverse[window].shape[1]]
        radius = ((2 * (rows + 0.5) / rows.size - 1) ** 4 + (2 * (columns + 0.5) / columns.size - 1) ** 4) ** 0.25
        matte = ramp(spread(ramp(radius, 1.0, 0.8), None, frame.pixels[window], 4, 10), 0.2, 0.7)
        inverse[window] += matte * np.maximum(distances[index] - inverse[window], 0)
    return inverse


def guessed_inverse(frame: Frame) -> NDArray[np.float64]:
    """Each object's inverse distance from its size, which is guessed where its class does not give it."""
    left, top, right, bottom = frame.corners.T
    guess = np.clip(np.hypot(right - left, bottom - top) / frame.lens.fx / 2.0, 1 / 25, 1 / 8)
    return np.where(np.isnan(frame.heights_m), guess, frame.sized_inverse)
