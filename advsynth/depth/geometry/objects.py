"""Labelled objects: how far each is, and which pixels of its box it covers."""

import math
from functools import cache

import cv2
import numpy as np

from advsynth.depth.arrays import Map, Pixels, Values, ramp, resize
from advsynth.depth.geometry.pose import Viewpoint
from advsynth.depth.refine import blend_nearer, colour_bins, colour_odds, smooth_within_edges

# An object of no known size is taken to be this large across its box, and to lie within this range.
USUAL_SIZE_M = 2.5
USUAL_RANGE_M = (8.0, 22.0)

_MATTE_PIXELS = 110 * 110
_OUTLINED, _OUTLINED_QUICKLY = 24, 1
_SECTIONS, _COLUMNS = 4, 24


def guessed_inverse(view: Viewpoint) -> Values:
    """Each object's inverse distance from its size, which is guessed where its class does not give it."""
    frame = view.frame
    left, top, right, bottom = frame.corners.T
    guess = np.hypot((right - left) / frame.lens.fx, (bottom - top) / frame.lens.fy) / USUAL_SIZE_M
    guess = guess.clip(1 / USUAL_RANGE_M[1], 1 / USUAL_RANGE_M[0]) if view.aerial else guess / 2
    return np.where(np.isnan(frame.heights_m), guess, frame.sized_inverse(view.camera))


def object_inverses(view: Viewpoint) -> Values:
    """Each object's inverse distance, from its size and from the ground under its box, which it cannot be behind."""
    frame = view.frame
    descent = frame.descent_at_feet(view.camera)
    feet, guess = np.maximum(descent / view.height_m, 0), guessed_inverse(view)
    if not view.aerial:
        # Near the horizon a pixel's error moves the feet a long way, so there the size counts for more.
        on_ground = 0.6 * ramp(descent, 0.01, 0.06) * (frame.standing & frame.whole)
        return np.maximum(feet, guess + on_ground * (feet - guess))
    # Looking steeply down from a known height, a small box is far below; a large one hangs near the drone.
    small = (frame.corners[:, 2:] - frame.corners[:, :2]).max(axis=1) < 0.05 * max(frame.size)
    below = small & (descent > 0.7) & np.isnan(frame.heights_m) & (view.scale_source != "assumed")
    return np.where(below | (frame.standing & (guess < 4 * feet)), feet, np.maximum(feet, guess))


def place_objects(view: Viewpoint, detail: Pixels, inverse: Map, distances: Values) -> Map:
    """Draw the objects into `inverse`, which has the size of `detail`, and return how much of each pixel they cover."""
    frame, (height, width) = view.frame, inverse.shape
    boxes = frame.corners * ([width / frame.size[0], height / frame.size[1]] * 2)
    sides = boxes[:, 2:] - boxes[:, :2]
    largest = np.argsort(-sides.prod(axis=1), kind="stable")
    outlined = set(largest[: _OUTLINED_QUICKLY if frame.quick else _OUTLINED].tolist())
    hangs = ~frame.standing & view.aerial
    covered = np.zeros_like(inverse)
    for index in np.argsort(distances, kind="stable").tolist():  # Far ones first.
        left, top, right, bottom = boxes[index].tolist()
        margin = 0.25 * math.sqrt(sides[index].prod()) + 1
        rows = slice(max(0, int(top - margin)), min(height, math.ceil(bottom + margin)))
        columns = slice(max(0, int(left - margin)), min(width, math.ceil(right + margin)))
        behind, near = inverse[rows, columns], float(distances[index])
        if near <= (1.3 if frame.quick else 1.05) * behind.min():
            continue
        shrink = min(1.0, math.sqrt(_MATTE_PIXELS / behind.size))
        size = max(1, round(behind.shape[1] * shrink)), max(1, round(behind.shape[0] * shrink))
        x = _box_axis(columns, size[0], left, right, width)[None]
        y = _box_axis(rows, size[1], top, bottom, height)[:, None]
        if index in outlined and sides[index].min() >= 5:
            matte = _outline(resize(detail[rows, columns], size), x, y, bool(hangs[index]), frame.quick)
        else:
            matte = ramp(_blob(x, y), 1.2, 0.6)
        matte = resize(matte, (behind.shape[1], behind.shape[0]))
        inverse[rows, columns] = blend_nearer(behind, near, matte)
        np.maximum(covered[rows, columns], matte, out=covered[rows, columns])
    return covered


def _box_axis(window: slice, count: int, start: float, end: float, limit: int) -> Map:
    """`count` positions along `window`, from -1 to 1 across the box. An object cut by the frame goes on beyond it."""
    beyond = 0.4 * (end - start)
    start, end = start - beyond * (start < 0.005 * limit), end + beyond * (end > 0.995 * limit)
    centres = window.start + (np.arange(count, dtype=np.float32) + 0.5) * ((window.stop - window.start) / count)
    return (2 * centres - (start + end)) / max(end - start, 1e-3)


def _blob(x: Map, y: Map) -> Map:
    """1 on the outline of a usual object, which is narrower at the top, and less inside it."""
    x = x * (1 + 0.3 * np.clip(-y, 0, 1))
    return np.sqrt(np.sqrt(np.square(x * x) + np.square(y * y)))


def _outline(pixels: Pixels, x: Map, y: Map, hangs: bool, quick: bool) -> Map:
    """A soft mask from a shape that fits the box, the colours inside and outside that shape, and the edges."""
    bins = colour_bins(pixels)
    box = np.maximum(np.abs(x), np.abs(y))
    rod = _find_rod(pixels, colour_odds(bins, box < 1, box > 1), x, y, quick) if hangs else None
    radius = _blob(x, y) if rod is None else rod
    # Vehicles and people fill their boxes, but a kite or a nest may be any shape, so its colours count for more.
    steepness, most = (7, 3.5) if not hangs else (3, 0.6) if rod is None else (4, 2.5)
    shape = np.clip((1 - radius) * steepness, -5, most) - 30 * np.maximum(box - 1, 0)
    matte = ramp(radius, 1.0, 0.5)
    for _ in range(1 if quick else 3 if hangs else 2):
        odds = shape + colour_odds(bins, matte * matte, np.maximum(1 - 2 * matte, 0) * (radius > 0.75)) - 0.5
        matte = smooth_within_edges(ramp(odds, -2, 2), None, pixels, 0.1 * math.sqrt(bins.size), 7, 1 if quick else 2)
    matte = ramp(matte, 0.2, 0.75)
    if not quick:
        # Where the image shows no edge the outline is a guess, and fades out instead of ending.
        matte = ramp(smooth_within_edges(matte, None, pixels, 0.12 * math.sqrt(bins.size), 2.5, 1), 0.04, 0.85)
    return matte * ramp(box, 1.3, 1.0)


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


def _find_rod(pixels: Pixels, odds: Map, x: Map, y: Map, quick: bool) -> Map | None:
    """Find a long thin object, such as an insulator string, that lies aslant in its box and leaves most of it empty.

    It is the band that stands out most from both of its sides, all along its length, in `pixels` and in the `odds`
    that their colours belong to the box. Returns a map like that of `_blob`, or None if the object fills its box.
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
