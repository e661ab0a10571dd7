"""Depth from the air: far ground, with towers and wires in front of it."""

import cv2
import numpy as np

from advsynth.depth.arrays import Map, Pixels, Values, quantile, ramp, resize
from advsynth.depth.geometry.frame import gradient, structure_tensor
from advsynth.depth.geometry.pose import Viewpoint
from advsynth.depth.refine import blend_nearer, colour_bins, colour_odds

STRUCTURE_M = 12.0
FARTHEST_M = 1500.0


def aerial_inverse(view: Viewpoint, detail: Pixels, distances: Values) -> Map:
    """Inverse depth of everything but the sky and the labelled objects, at the size of `detail`."""
    frame = view.frame
    descent = frame.descent(view.camera)
    ground = resize(np.maximum(descent / view.height_m, 1 / FARTHEST_M), detail.shape[1::-1])
    # What hangs in the air hangs from the structure, which is therefore just behind the nearest of it.
    hanging = distances[~frame.standing & (distances > 1.5 * frame.descent_at_feet(view.camera) / view.height_m)]
    near = 0.8 * float(hanging.max()) if len(hanging) else 1 / STRUCTURE_M
    if not len(hanging) and view.scale_source != "assumed" and view.sky is None:
        # With nothing labelled near, straight grey things may as well be roofs and cars far below.
        near = min(near, 1.6 * float(ground.mean()))
    return blend_nearer(ground, near, _structure(view, detail, descent))


def _structure(view: Viewpoint, detail: Pixels, descent: Map) -> Map:
    """0..1, how surely each pixel is steelwork or wire.

    A lattice is grey, sharp and straight in many directions at once. Roads, furrows and shores are straight in one
    direction only, and foliage in none.
    """
    frame, size = view.frame, detail.shape[1::-1]
    grey, red, blue = cv2.split(cv2.cvtColor(detail, cv2.COLOR_RGB2YCrCb))
    energy, cos, sin = structure_tensor(*gradient(grey), 3 if frame.quick else 7)
    neutral = cv2.LUT(blue, ramp(np.arange(256), 114, 123)) * cv2.LUT(red, ramp(np.arange(256), 140, 132))
    # Bars and wires are thin, unlike skylines, shores and the edges of fields.
    thin = cv2.absdiff(grey, cv2.medianBlur(grey, 5 if frame.quick else 15))
    near_thin = 0.8 * cv2.dilate(thin, np.ones((3, 3), np.uint8))
    strength = np.minimum(np.sqrt(np.maximum(energy, 0)), near_thin, dtype=np.float32)
    aligned = cv2.magnitude(cos, sin)
    line = strength * ramp(aligned / (energy + 1), 0.3, 0.8) * neutral
    # Towards the horizon all the land is squeezed into thin level lines.
    grazing = resize(ramp(np.abs(descent - 0.07), 0.22, 0.09), size)
    line *= 1 - grazing * ramp(cos / (energy + 1), -0.3, -0.7)
    line /= min(max(quantile(line[::3, ::3], 0.96), 5.0), 14.0)
    np.minimum(line, 1, out=line)

    weight = line / (aligned + 1e-3)
    window = frame.span(0.09), frame.span(0.17)
    parts = line, weight * cos, weight * sin
    amount, wide_cos, wide_sin = (cv2.blur(cv2.blur(resize(part, frame.size), window), window) for part in parts)
    crossing = amount - cv2.magnitude(wide_cos, wide_sin) + 0.5 * np.maximum(wide_cos, 0)
    columns = crossing.mean(axis=0, keepdims=True)
    # A tower runs up the frame, so where part of it is plain the rest of that column is likely too.
    crossing = np.maximum(crossing, np.sqrt(np.maximum(crossing * crossing.max(axis=0), 0)) * 0.8)
    clearest = float(np.clip(crossing.max(), 0.14, 0.3))
    region = resize(ramp(crossing, 0.22 * clearest, 0.7 * clearest), size)

    odds = colour_odds(colour_bins(detail), region * line, np.square(1 - region) + 0.3 * (1 - line))
    bar = ramp(thin, 2, 14)
    steel = ramp(np.minimum(cv2.blur(odds, (3, 3)), 2) + 1.5 * line + 1.5 * bar + 2 * region, 1.6, 4.4)
    steel *= ramp(region, 0.0, 0.6)
    # Against far land a wrong pixel would show as a blot, so there the tower only thins the haze, most on its bars.
    tall = resize(ramp(columns, 0.4 * columns.max(), 0.85 * columns.max() + 1e-6), (size[0], 1))
    steel += grazing * (region * tall * (0.2 + 0.4 * ramp(thin, 3, 22) + 0.4 * steel) - steel)
    if view.sky is not None:
        # Far land barely rises over the horizon, so anything thin or sharp that stands well above it is near.
        high = resize(ramp(descent, -0.02, -0.07) * ~view.sky.open, size)
        np.maximum(steel, high * ramp(cv2.blur(np.maximum(line, ramp(thin, 12, 30)), (5, 5)), 0.1, 0.4), out=steel)
    return steel
