"""Depth that comes with an image through a user's own Albumentations pipeline."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advsynth.errors import InputError
from advsynth.pipeline.warp import PADDING_INVERSE
from advsynth.scene import Depth

DEPTH_KEYS = ("depth", "depth_m")

_PROBED_ROWS = 16
_SPARSE_FROM = 0.1


def given_depth(data: Mapping[str, Any], image: NDArray) -> tuple[Depth | None, bool]:
    """The depth among a transform's inputs, if any, and whether the image has padding.

    A warp fills in 0, which is far. Where it also filled the image with black, that is padding and not sky.
    """
    keys = [key for key in DEPTH_KEYS if data.get(key) is not None]
    if not keys:
        return None, False
    if len(keys) > 1:
        raise InputError("give depth (inverse metres) or depth_m (metres), not both")
    key, values = keys[0], data[keys[0]]
    if key == "depth" and isinstance(values, Depth):
        return values, False
    if not isinstance(values, np.ndarray):
        raise InputError(
            f"{key} must be a numpy array, not {type(values).__name__}. No model runs in a loader worker: use cached "
            "depth (`advsynth depth`, or WeatherDataset), or batch rendering on the GPU (BatchWeather)"
        )
    values = values[..., 0] if values.shape[2:] == (1,) else values
    if values.shape != image.shape[:2]:
        raise InputError(f"{key} is {values.shape} and the image {image.shape[:2]}: it was not warped with the image")
    if values.dtype.kind != "f":
        raise InputError(f"{key} is {values.dtype}, whose unit is unclear: give float metres as depth_m")

    probed = np.s_[:: max(len(values) // _PROBED_ROWS, 1)]
    lit = image[probed].max(axis=2) > 0
    _check(key, values[probed], lit)
    if key == "depth_m":
        values = np.divide(1, values, out=np.zeros(values.shape, np.float32), where=values > 0)
    depth = Depth.from_inverse(values)
    if not ((depth.inverse[probed] == 0) & ~lit).any():
        return depth, False
    padding = (depth.inverse == 0) & (image[..., 0] == 0) & (image[..., 1] == 0) & (image[..., 2] == 0)
    return replace(depth, inverse=np.where(padding, np.float32(PADDING_INVERSE), depth.inverse)), True


def _check(key: str, rows: NDArray, lit: NDArray[np.bool_]) -> None:
    """No outdoor scene is mostly within a metre of the lens, so one that seems to be is in the other unit."""
    known = rows > 0
    if np.count_nonzero(known[:, 1:] != known[:, :-1]) > _SPARSE_FROM * known.size or np.isnan(rows).any():
        raise InputError(f"{key} has holes, which would be drawn as sky: fill them with advsynth.depth.fill_holes")
    solid = rows[known & lit & np.isfinite(rows)]
    if key == "depth" and solid.size and np.median(solid) > 1:
        raise InputError("depth is in inverse metres, but this map looks like metres: pass it as depth_m")
    if key == "depth_m" and solid.size and solid.max() <= 1:
        raise InputError("depth_m is in metres, but this map stays under 1: if it is inverse metres, pass it as depth")
