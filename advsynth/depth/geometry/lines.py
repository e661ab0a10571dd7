"""Straight edges: how strong they are, which way they run, and where they meet."""

from typing import NamedTuple

import cv2
import numpy as np

from advsynth.depth.arrays import Map
from advsynth.depth.geometry.frame import Frame

_VOTERS = 900
_COLUMNS, _ROWS = 48, 40
_OFFSETS = np.linspace(-2.5, 2.5, _ROWS)
_PRIOR = np.exp(-((_OFFSETS[:, None] / 2.5) ** 2) - np.linspace(-1, 1, _COLUMNS) ** 2)


class Grain(NamedTuple):
    """The structure tensor: gradient energy, and the cosine and sine parts of its doubled angle."""

    energy: Map
    cos: Map
    sin: Map

    @classmethod
    def of(cls, dx: Map, dy: Map, window: int) -> "Grain":
        """Average the gradient over squares of `window` pixels."""
        xx, yy = dx * dx, dy * dy
        return cls(*(cv2.blur(part, (window, window)) for part in (xx + yy, xx - yy, 2 * dx * dy)))

    @property
    def straightness(self) -> Map:
        """1 where every edge nearby runs one way, 0 in foliage and on flat colour."""
        return cv2.magnitude(self.cos, self.sin) / (self.energy + 1)


class VanishingPoint(NamedTuple):
    """A point of the frame, and a confidence from 0 to 1 that lines meet there."""

    column: float
    row: float
    confidence: float


def vanishing_point(frame: Frame, row: float, row_spread: float) -> VanishingPoint:
    """Where the slanting edges meet within 2.5 `row_spread` of `row`."""
    width, height = frame.size
    grain = Grain.of(frame.dx, frame.dy, 3 if frame.quick else 5)
    aligned = cv2.magnitude(grain.cos, grain.sin)
    slanting = (grain.cos < 0.75 * aligned) & (grain.cos > -0.97 * aligned) & (aligned > 0.8 * grain.energy + 3)
    voters = np.flatnonzero(slanting & ~frame.box_mask())
    voters = voters[:: len(voters) // (_VOTERS // 3 if frame.quick else _VOTERS) + 1]
    v, u = np.divmod(voters, width)
    lean = -np.tan(np.arctan2(grain.sin.flat[voters], grain.cos.flat[voters]) / 2)
    rows = row + row_spread * _OFFSETS
    drop = v + 0.5 - rows[:, None]
    bins = np.floor((u + 0.5 - lean * drop) * (_COLUMNS / width)).astype(int)
    valid = (bins >= 0) & (bins < _COLUMNS) & (np.abs(drop) > 0.04 * height)
    # Edges that lean one way fix only a line, so both leans must agree.
    cells = ((lean > 0) * _ROWS + np.arange(_ROWS)[:, None]) * _COLUMNS + bins
    votes = np.bincount(cells[valid], np.where(drop > 0, 1.0, 0.5)[valid], 2 * _ROWS * _COLUMNS)
    left, right = (cv2.GaussianBlur(half, (0, 0), 0.8) for half in votes.astype(float).reshape(2, _ROWS, _COLUMNS))
    support = (np.sqrt(left) + np.sqrt(right)) ** 2
    best = np.unravel_index((support * _PRIOR).argmax(), support.shape)
    confidence = float(np.clip((support[best] / (support.mean() + 2) - 2) / 2.5, 0, 1))
    return VanishingPoint(float((best[1] + 0.5) * width / _COLUMNS), float(rows[best[0]]), confidence)
