"""Find the bonnet or dashboard of the vehicle that carries the camera, so that it is not taken for road."""

import cv2
import numpy as np

from advsynth.depth.arrays import Map, largest_channel, ramp
from advsynth.depth.geometry.colours import colour_bins, colour_odds
from advsynth.depth.geometry.frame import Frame
from advsynth.depth.refine import spread

BONNET_M = 1.2

_COLUMNS, _ROWS = 32, 90
_ACROSS = np.linspace(-1, 1, _COLUMNS)
# Arches across the lowest third of the frame, in rows: the top, the sag towards the sides, and a lean.
_TOP, _SAG, _LEAN = (
    grid.reshape(-1, 1) for grid in np.meshgrid(np.arange(60, 87), [1.5, 3, 4.5, 6, 8, 11], [-3, -1.5, 0, 1.5, 3])
)
_ARCHES = np.rint(_TOP + _SAG * _ACROSS**2 + _LEAN * _ACROSS).astype(np.intp)


def find_bonnet(frame: Frame) -> Map | None:
    """A soft mask of what lies under an arched edge that spans the frame and parts two sets of colours, if any does."""
    width, height = frame.size
    small = cv2.resize(frame.pixels, (_COLUMNS, _ROWS), interpolation=cv2.INTER_AREA)
    steps = largest_channel(cv2.absdiff(small[2:], small[:-2])) / (largest_channel(small[1:-1]) + 40.0)
    # Where an arch leaves the bottom of the frame, there is nothing for it or against it.
    steps = np.pad(ramp(steps, 0, 0.25), ((1, 20), (0, 0)), constant_values=0.5)
    on, *above = (steps[_ARCHES - rows, np.arange(_COLUMNS)] for rows in (0, 3, 5, 7))
    scores = on.mean(axis=1) - 0.5 * on.std(axis=1) - 0.7 * np.mean(above, axis=(0, 2))
    # Nothing labelled stands on the bonnet, though a box may overlap it a little.
    for left, _, right, bottom in frame.corners[frame.whole]:
        scores[_ARCHES[:, int((left + right) / 2 / width * _COLUMNS)] < bottom / height * _ROWS - 5] = 0
    best = int(scores.argmax())
    rows = np.arange(_ROWS)[:, None] - _ARCHES[best]
    under, over = rows > 0, (rows < 0) & (rows > -14)
    odds = colour_odds(colour_bins(small), under, over)
    if scores[best] < 0.33 or scores[best] + 0.04 * (odds[under].mean() - odds[over].mean()) < 0.56:
        return None
    across = np.linspace(-1, 1, width)
    arch = _TOP[best] + _SAG[best] * across**2 + _LEAN[best] * across
    matte = ramp((np.arange(height)[:, None] + 0.5) * (_ROWS / height) - arch, -1.5, 2.5)
    return ramp(spread(matte, None, frame.pixels, frame.span(0.04), 8, 1), 0.2, 0.8)
