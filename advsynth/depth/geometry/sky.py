"""Find the sky: smooth, blue or bright, open to the top of the frame, and whatever else has its colour."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from advsynth.depth.geometry.frame import Frame
from advsynth.depth.refine import Map, Pixels, largest_channel, ramp, resize

Mask = NDArray[np.bool_]

_SQUARE = np.ones((3, 3), np.uint8)


@dataclass(frozen=True, slots=True, eq=False)
class Sky:
    """The sky of a frame.

    Attributes:
        open: Pixels that are surely sky.
        colour: The sky's colour, continued behind whatever hides it.
        reach: 0..1, where a pixel of that colour would be sky.
    """

    open: Mask
    colour: Pixels
    reach: Map

    def cover(self, image: Pixels, objects: Map) -> Map:
        """How much of each pixel of `image`, the same photograph at any size, is not sky. `objects` never are."""
        size = image.shape[1], image.shape[0]
        unlike = largest_channel(cv2.absdiff(image, resize(self.colour, size)))
        sky = cv2.LUT(unlike, ramp(np.arange(256), 60, 16))
        sky *= resize(self.reach, size)
        np.maximum(sky, resize(cv2.erode(self.open.astype(np.float32), _SQUARE), size), out=sky)
        sky *= resize(ramp(objects, 1.0, 0.7), size)
        return np.subtract(1, sky, out=sky)


def open_sky(frame: Frame, allowed: Mask) -> Mask:
    """Smooth regions of a sky's colour, within `allowed`, that reach the top of the frame or look like one that does."""
    red, green, blue = (channel.astype(np.int16) for channel in cv2.split(frame.pixels))
    brightest = float(np.percentile(blue[::4, ::4], 97))
    is_blue = (blue > red + 20) & (blue > green - 8) & (green > red - 4) & (blue > 105)
    is_pale = (blue > red - 14) & (blue > green - 16) & (green > red - 14) & (blue > max(105, 0.58 * brightest))
    steps = cv2.morphologyEx(frame.pixels, cv2.MORPH_GRADIENT, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    # From blue sky to cloud, red rises steeply and blue hardly at all.
    step = np.maximum(steps[..., 2], largest_channel(steps) // 3)
    smooth = (is_blue | is_pale) & (step < (20 if frame.quick else 14)) & allowed
    count, labels, stats, _ = cv2.connectedComponentsWithStats(smooth.view(np.uint8), connectivity=4)
    area, top = stats[:, cv2.CC_STAT_AREA], stats[:, cv2.CC_STAT_TOP]
    flat = labels.ravel()
    colours = np.stack([np.bincount(flat, channel.ravel(), count) for channel in (red, green, blue)], 1)
    colours /= np.maximum(area, 1)[:, None]
    roughness = np.bincount(flat, step.ravel(), count) / np.maximum(area, 1)
    land = float(np.median(blue[frame.size[1] // 2 :: 2, ::4]))
    bright = (colours[:, 2] > max(135, land + 25)) | (colours[:, 2] > colours[:, 0] + 35) | (colours[:, 2] > 225)
    seeds = (top <= 0.06 * frame.size[1]) & (area > 0.002 * flat.size) & bright & (roughness < 8)
    seeds[0] = False
    if not seeds.any():
        return np.zeros(labels.shape, bool)
    # A pale wall beside the real sky is darker than it.
    seeds &= colours[:, 2] > 0.75 * colours[seeds, 2].max()
    found = seeds[labels]
    sky_colour = _continued(frame.pixels, found)
    unlike = largest_channel(cv2.absdiff(frame.pixels, sky_colour))
    unlike = np.bincount(flat, unlike.ravel(), count) / np.maximum(area, 1)
    gap = cv2.distanceTransform((~found).view(np.uint8), cv2.DIST_L1, 3)
    touches = np.bincount(labels[gap <= frame.span(0.03)], minlength=count) > 0
    paler = colours[:, 2] >= np.bincount(flat, sky_colour[..., 2].ravel(), count) / np.maximum(area, 1) - 12
    joined = (
        (area > 0.0003 * flat.size)
        & (roughness < 9)
        & ((unlike < 16) | (touches & paler & (colours[:, 2] >= colours[:, 0])))
    )
    joined[0] = False
    return (seeds | joined)[labels]


def sky_around(frame: Frame, found: Mask, allowed: Mask) -> Sky:
    """The whole sky, given its open part: gaps in trees and lattices near it, and the edges of its clouds."""
    colour = _continued(frame.pixels, found)
    # Clouds' edges are not smooth, but unlike a pole or a roof they are no darker in blue than the sky beside them.
    kernel = np.ones((frame.span(0.05),) * 2, np.uint8)
    enclosed = cv2.morphologyEx(found.view(np.uint8), cv2.MORPH_CLOSE, kernel).view(bool)
    blue = frame.pixels[..., 2].astype(np.int16)
    found = found | (enclosed & allowed & (blue > colour[..., 2].astype(np.int16) - 14))
    gap = cv2.distanceTransform((~found).view(np.uint8), cv2.DIST_L2, 3)
    reach = ramp(gap, frame.span(0.3), frame.span(0.1)) * cv2.blur(allowed.astype(np.float32), (3, 3))
    return Sky(found, colour, reach)


def _continued(pixels: Pixels, known: Mask) -> Pixels:
    """The colours of the `known` pixels, continued smoothly over the rest."""
    levels = [cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA)]
    levels[0] = cv2.copyTo(levels[0], known.view(np.uint8)).astype(np.float32)
    while max(levels[-1].shape[:2]) > 2:
        levels.append(cv2.pyrDown(levels[-1]))
    filled = levels.pop()
    for level in reversed(levels[1:]):
        filled = level + 0.05 * resize(filled, (level.shape[1], level.shape[0]))
    colour = filled[..., :3] * (255 / np.maximum(filled[..., 3:], 1e-30))
    return resize(cv2.convertScaleAbs(colour), (pixels.shape[1], pixels.shape[0]))
