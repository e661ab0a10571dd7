"""Depth from the air: far ground, with towers and wires in front of it."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from advsynth.depth.geometry.colours import blend_nearer, colour_bins, colour_odds
from advsynth.depth.geometry.frame import Frame
from advsynth.depth.geometry.lines import Grain
from advsynth.depth.geometry.view import View
from advsynth.depth.refine import Map, Pixels, ramp, resize, spread

STRUCTURE_M = 12.0
FARTHEST_M = 1500.0


def aerial_inverse(frame: Frame, view: View, detail: Pixels, distances: NDArray[np.float64]) -> Map:
    """Inverse depth of everything but the sky and the labelled objects, at the size of `detail`."""
    size = detail.shape[1], detail.shape[0]
    descent = frame.descent(view.camera)
    ground = resize(np.maximum(descent / view.height_m, 1 / FARTHEST_M), size)
    # What hangs in the air hangs from the structure, which is therefore just behind the nearest of it.
    hanging = distances[distances > 1.5 * frame.descent_at_feet(view.camera) / view.height_m]
    near = 0.8 * float(hanging.max()) if len(hanging) else 1 / STRUCTURE_M
    return blend_nearer(ground, near, _structure(frame, view, detail, descent))


def _structure(frame: Frame, view: View, detail: Pixels, descent: Map) -> Map:
    """0..1, how surely each pixel is steelwork or wire.

    A lattice is grey, sharp and straight in many directions at once. Roads, furrows and shores are straight in one
    direction only, and foliage in none.
    """
    size = detail.shape[1], detail.shape[0]
    grey, red, blue = cv2.split(cv2.cvtColor(detail, cv2.COLOR_RGB2YCrCb))
    dx, dy = (cv2.Scharr(grey, cv2.CV_32F, *order, scale=1 / 32) for order in ((1, 0), (0, 1)))
    grain = Grain.of(dx, dy, 3 if frame.quick else 7)
    neutral = cv2.LUT(blue, ramp(np.arange(256), 116, 125)) * cv2.LUT(red, ramp(np.arange(256), 140, 132))
    line = np.sqrt(np.maximum(grain.energy, 0)) * ramp(grain.straightness, 0.35, 0.85) * neutral
    line /= max(float(np.percentile(line[::3, ::3], 97)), 6.0)
    np.minimum(line, 1, out=line)

    weight = line / (cv2.magnitude(grain.cos, grain.sin) + 1e-3)
    window = (frame.span(0.11),) * 2
    amount, cos, sin = (
        cv2.blur(cv2.blur(resize(part, frame.size), window), window)
        for part in (line, weight * grain.cos, weight * grain.sin)
    )
    crossing = amount - cv2.magnitude(cos, sin) + 0.25 * np.maximum(cos, 0)
    region = ramp(crossing, 0.06, 0.22)
    if view.sky is not None:
        # Far land barely rises over the horizon, so anything sharp that stands well above it is near.
        region = np.maximum(region, ramp(descent, -0.02, -0.08) * ramp(amount, 0.0, 0.04))
    region = resize(region, size)

    odds = colour_odds(colour_bins(detail), region * line, np.square(1 - region))
    steel = ramp(cv2.blur(odds, (3, 3)) + 2.5 * line + 3 * region, 1.5, 4.5)
    return steel * ramp(region, 0.0, 0.6)
