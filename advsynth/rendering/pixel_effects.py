"""Running a user's `PixelEffect`s, on the host for both back ends."""

import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from advsynth.errors import InputError
from advsynth.scene import Depth
from advsynth.weather.effects import PixelEffect


def apply_pixel_effects(effects: Sequence[PixelEffect], image: NDArray, inverse: NDArray, seed: int) -> NDArray:
    """`image`, uint8 or float32, after each of the effects in turn. With none, `image` itself."""
    if not effects:
        return image
    pixels = np.divide(image, 255 if image.dtype == np.uint8 else 1, dtype=np.float32)
    depth = Depth(inverse.astype(np.float32))
    depth.inverse.flags.writeable = False
    seen: Counter[str] = Counter()
    for effect in effects:
        name = type(effect).__name__
        seen[name] += 1
        # Seeded by name, so that adding another effect leaves this one's draws as they were.
        rng = np.random.default_rng([seed, zlib.crc32(name.encode()), seen[name]])
        pixels = _checked(effect, effect.apply(pixels, depth, rng), image.shape)
    return (pixels * 255 + 0.5).astype(np.uint8) if image.dtype == np.uint8 else pixels


def _checked(effect: PixelEffect, result: object, shape: tuple[int, ...]) -> NDArray[np.float32]:
    rule = f"{type(effect).__name__}.apply must return a numpy array of floats in 0..1, of shape {shape}"
    if not isinstance(result, np.ndarray):
        raise InputError(f"{rule}, not {type(result).__name__}")
    if result.shape != shape or result.dtype.kind != "f":
        raise InputError(f"{rule}, not {result.dtype} of shape {result.shape}")
    low, high = result.min(), result.max()
    if not (low >= -1e-3 and high <= 1 + 1e-3):
        raise InputError(f"{rule}, but its values span {low:g}..{high:g}; clip them, and avoid NaN at the sky's inf")
    return np.ascontiguousarray(result.clip(0, 1), dtype=np.float32)
