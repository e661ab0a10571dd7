"""The sRGB transfer curve, on values in 0..1."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

LUMA = (0.2126, 0.7152, 0.0722)


def srgb_to_linear(coded: ArrayLike) -> NDArray[np.floating]:
    """Turn sRGB values into linear light."""
    x = np.asarray(coded)
    return np.where(x <= 0.04045, x / 12.92, ((np.maximum(x, 0.04045) + 0.055) / 1.055) ** 2.4)


def linear_to_srgb(light: ArrayLike) -> NDArray[np.floating]:
    """Turn linear light into sRGB values."""
    x = np.asarray(light)
    return np.where(x <= 0.0031308, x * 12.92, 1.055 * np.maximum(x, 0.0031308) ** (1 / 2.4) - 0.055)
