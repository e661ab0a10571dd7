"""Find a long thin object, such as an insulator string, that lies aslant in its box and leaves most of it empty."""

from functools import cache

import cv2
import numpy as np

from advsynth.depth.arrays import Map, Pixels

_SECTIONS, _COLUMNS = 4, 24


@cache
def _bands(quick: bool) -> tuple[Map, Map, Map]:
    """Middle, slope and half-width of each band to try, in a box that runs from -1 to 1."""
    ends = np.linspace(-1, 1, 9 if quick else 15, dtype=np.float32)
    halves = np.array([0.18, 0.38, 0.8] if quick else [0.08, 0.12, 0.18, 0.26, 0.38, 0.55, 0.8], np.float32)
    start, end, half = (grid.ravel() for grid in np.meshgrid(ends, ends, halves))
    middle, slope = (start + end) / 2, (end - start) / 2
    # The box was drawn around the object, so the band must come near its top and its bottom.
    fits = (np.abs(slope) + half - np.abs(middle) > 0.3) & (np.abs(middle) + half < 1.05)
    return middle[fits, None], slope[fits, None], half[fits, None]


def find_rod(pixels: Pixels, odds: Map, x: Map, y: Map, quick: bool) -> Map | None:
    """The band that stands out most from both of its sides, all along its length.

    Args:
        pixels: The box and its surroundings.
        odds: Log odds that each pixel's colour belongs to the box.
        x, y: Positions of the columns (1 x W) and the rows (H x 1), from -1 to 1 across the box.
        quick: Try fewer bands.

    Returns:
        A map that is 1 on the band's outline and less inside it, or None if the object fills its box.
    """
    colours = cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb)
    busy = cv2.morphologyEx(colours[..., 0], cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    cues = np.dstack([np.clip(odds, -1, 3) / (odds.std() + 0.1) + 0.8 * busy / (busy.std() + 1), colours])
    tall = np.count_nonzero(np.abs(y) < 1) > np.count_nonzero(np.abs(x) < 1)
    if tall:
        cues, x, y = cues.transpose(1, 0, 2), y.T, x.T
    inside = np.flatnonzero(np.abs(x[0]) < 0.9)
    if len(inside) < 8 or len(y) < 8:
        return None
    columns: Map = cv2.resize(cues[:, inside].astype(np.float32), (_COLUMNS, len(y)), interpolation=cv2.INTER_AREA)
    columns -= columns.mean(axis=(0, 1))
    columns[..., 1:] /= columns[..., 1:].std(axis=(0, 1)) + 1
    middle, slope, half = _bands(quick)
    centres = middle + slope * np.linspace(x[0, inside[0]], x[0, inside[-1]], _COLUMNS, dtype=np.float32)
    above, band, below = _means(columns, centres, half, y[:, 0])
    # The object is busier than what is beside it and more of the box's own colour; its colour may differ either way.
    salience = (band - 0.75 * np.maximum(above, below) - 0.25 * np.minimum(above, below))[..., 0]
    ridge = (band - np.clip(band, np.minimum(above, below), np.maximum(above, below)))[..., 1:]
    score = salience.mean(axis=1) + 0.5 * salience.min(axis=1) + 1.5 * np.linalg.norm(ridge.mean(axis=1), axis=1)
    best = (score * half[:, 0] ** 0.15).argmax()
    if half[best] > 0.7:
        return None
    offset = (y - middle[best] - slope[best] * x) / (1.15 * half[best])
    radius = np.sqrt(np.sqrt(x**8 + np.square(offset * offset)))
    return np.ascontiguousarray(radius.T) if tall else radius


def _means(columns: Map, centres: Map, half: Map, y: Map) -> Map:
    """The mean of each cue above, in and below each band, section by section: 3 x bands x sections x cues."""
    sums = np.cumsum(np.pad(columns, ((1, 0), (0, 0), (0, 0))), axis=0).reshape(-1, columns.shape[2])
    sides = np.array([-2.6, -1, 1, 2.6], np.float32)[:, None, None] * half
    rows = ((centres + sides - y[0]) / (y[1] - y[0]) + 1).astype(np.intp).clip(0, len(y))
    sections = np.eye(_SECTIONS, dtype=np.float32).repeat(_COLUMNS // _SECTIONS, axis=1)
    totals = np.diff(sections @ sums.take(rows * _COLUMNS + np.arange(_COLUMNS), axis=0), axis=0)
    return totals / (np.diff(rows.astype(np.float32) @ sections.T, axis=0)[..., None] + 3)
