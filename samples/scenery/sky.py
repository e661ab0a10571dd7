"""A blue sky, with cumulus found by marching each ray through a layer of noise."""

import math

import numpy as np

from .mesh import Array
from .noise import chance, fractal, kernel, mix, noise3, ramp

ZENITH = (0.095, 0.27, 0.62)
HORIZON = (0.61, 0.74, 0.85)
SHADED = (0.43, 0.50, 0.60)
SUNLIT = (1.22, 1.17, 1.09)
BASE_M, TOP_M = 1100.0, 2100.0
STEPS = 72


@kernel
def _density(x: float, y: float, z: float, site: float, cover: float) -> float:
    level = (z - BASE_M) / (TOP_M - BASE_M)
    body = fractal(x / 1900 + site, y / 1900, 2, 0.55) + cover - 0.75 * level**2 - 0.5 * ramp(0.1, 0.0, level)
    if body < -0.4:
        return body
    billows = 0.27 * noise3(x / 420, y / 420, z / 330) + 0.15 * noise3(y / 170, z / 150, x / 170)
    return body + billows + 0.08 * noise3(z / 65, x / 65, y / 65)


@kernel
def paint_sky(rays: Array, sun: Array, site: float, cover: float) -> Array:
    """Linear RGB for H x W unit rays. `cover` runs from about -0.8 (clear) to -0.2 (cloudy)."""
    out = np.empty(rays.shape, np.float32)
    for row in range(rays.shape[0]):
        for column in range(rays.shape[1]):
            x, y, z = rays[row, column, 0], rays[row, column, 1], rays[row, column, 2]
            through, lit, cirrus = 1.0, 0.0, 0.0
            rise = max(z, 0.0) + 0.025  # the layer curves down to meet the horizon
            if z > 0:
                cirrus = 0.3 * ramp(0.0, 1.3, fractal(x / rise * 0.5 + site, y / rise * 1.1, 6, 0.6))
                step = (TOP_M - BASE_M) / rise / STEPS
                for n in range(STEPS):
                    t = BASE_M / rise + (n + chance(row, column)) * step
                    density = _density(x * t, y * t, rise * t, site, cover)
                    if density > 0:
                        sunward = _density(
                            x * t + 170 * sun[0], y * t + 170 * sun[1], rise * t + 170 * sun[2], site, cover
                        )
                        caught = through * (1 - math.exp(-min(density, 0.3) * step / 22))
                        lit += caught * (0.72 * ramp(0.3, -0.2, sunward) + 0.28 * ramp(0.0, 30.0, n))
                        through -= caught
                        if through < 0.02:
                            break
            opacity = (1 - through) * math.exp(-BASE_M / rise / 26_000) * ramp(0.0, 0.05, z)
            for c in range(3):
                blue = mix(ZENITH[c], HORIZON[c], math.exp(-6.0 * max(z, 0.0)))
                cloud = mix(SHADED[c], SUNLIT[c], lit / max(1 - through, 1e-6))
                out[row, column, c] = mix(mix(blue, 0.85, cirrus * ramp(0.02, 0.2, z)), cloud, opacity)
    return out
