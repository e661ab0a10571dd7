"""From samples to what is stored: pixels, depth in centimetres and outlines."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from .mesh import Array
from .raster import HEIGHT, SUPERSAMPLE, WIDTH
from .shading import Samples

SKY_CM = 65535
DEPTH_STEP = 0.015  # depth is rounded to steps of this share of itself, which keeps the files small
HAZE_BETA, HAZE_AIRLIGHT = 0.03, 0.62  # the haze that edge pixels are fitted to: 100 m of visibility


def develop(samples: Samples) -> tuple[NDArray[np.uint8], NDArray[np.uint16]]:
    """The sRGB image and its depth map."""
    knee = 0.7
    over = np.maximum(samples.colour - knee, 0)
    colour = np.clip(samples.colour, 0, knee) + over / (1 + over / (1 - knee))  # highlights roll off
    linear = _shrink(colour)
    srgb = np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return np.rint(255 * srgb).astype(np.uint8), _depth_cm(colour, samples.depth_m)


def _shrink(values: Array) -> Array:
    return np.asarray(cv2.resize(values, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA), np.float32)


def _depth_cm(colour: Array, depth_m: Array) -> NDArray[np.uint16]:
    """One depth for each pixel, between the nearest and the farthest of its samples.

    A pixel on a wire is part wire and part sky. The wire's depth would keep a fringe of blue sky in haze, and the
    sky's would erase the wire. So it gets the depth at which hazing the pixel comes closest, by least squares, to
    hazing its samples one by one.
    """
    blocks = np.minimum(depth_m, 1e5).reshape(HEIGHT, SUPERSAMPLE, WIDTH, SUPERSAMPLE)
    near, far = blocks.min(axis=1).min(axis=2), blocks.max(axis=1).max(axis=2)
    behind_m = (blocks - near[:, None, :, None]).reshape(depth_m.shape)
    transmission = np.exp(-np.minimum(HAZE_BETA * behind_m, 30))
    contrast = colour - HAZE_AIRLIGHT
    clear, hazed, mean = _shrink(contrast), _shrink(contrast * transmission[..., None]), _shrink(transmission)
    # Where the pixel is as bright as the haze any depth fits, and the small term picks the plain mean.
    fitted = ((clear * hazed).sum(axis=2) + 0.01 * mean) / ((clear * clear).sum(axis=2) + 0.01)
    metres = np.minimum(near - np.log(np.clip(fitted, mean / 2, 1)) / HAZE_BETA, far)
    centimetres = np.exp(np.rint(np.log(100 * metres) / DEPTH_STEP) * DEPTH_STEP)
    return np.where(near == 1e5, SKY_CM, np.minimum(np.rint(centimetres), SKY_CM - 1)).astype(np.uint16)


def outline(samples: Samples, label: int) -> dict[str, Any]:
    """The COCO box, polygons and area of what can be seen of one object."""
    mask = (samples.label == label).astype(np.uint8)
    # Fill the gaps between twigs, then drop strings and specks thinner than a pixel.
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8)).astype(np.uint8)
    mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)).astype(np.uint8)
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    rough = [cv2.approxPolyDP(contour, 1.0, True) for contour in contours]
    polygons = [(p[:, 0] + 0.5) / SUPERSAMPLE for p in rough if cv2.contourArea(p) > 4 * SUPERSAMPLE**2]
    points = np.concatenate(polygons)
    low, high = points.min(axis=0) - 0.5 / SUPERSAMPLE, points.max(axis=0) + 0.5 / SUPERSAMPLE
    return {
        "bbox": np.round([*low, *(high - low)], 2).tolist(),
        "area": round(sum(cv2.contourArea(polygon.astype(np.float32)) for polygon in polygons), 1),
        "segmentation": [polygon.ravel().round(1).tolist() for polygon in polygons],
    }
