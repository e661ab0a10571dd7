"""Smooth noise for Numba kernels. Scenes differ by where in it they look."""

import math

import numpy as np
from numba import njit

_LATTICE = np.random.default_rng(0).uniform(-1, 1, (64, 64, 64)).astype(np.float32)
_PLANE = _LATTICE.reshape(512, 512)

kernel = njit(fastmath=True, error_model="numpy")


@kernel
def mix(a: float, b: float, share: float) -> float:
    """`a` at share 0, `b` at share 1."""
    return a + (b - a) * share


@kernel
def ramp(low: float, high: float, value: float) -> float:
    """A smooth step from 0 at `low` to 1 at `high`."""
    t = min(max((value - low) / (high - low), 0.0), 1.0)
    return t * t * (3 - 2 * t)


@kernel
def chance(i: int, j: int) -> float:
    """A fixed random number in 0..1 for a pair of integers."""
    return _PLANE[i & 511, j & 511] * 0.4999 + 0.5


@kernel
def noise2(x: float, y: float) -> float:
    """Value noise in -1..1, with features one unit across."""
    i, j = math.floor(x), math.floor(y)
    u, v = ramp(0.0, 1.0, x - i), ramp(0.0, 1.0, y - j)
    low = mix(chance(i, j), chance(i + 1, j), u)
    return 2 * mix(low, mix(chance(i, j + 1), chance(i + 1, j + 1), u), v) - 1


@kernel
def noise3(x: float, y: float, z: float) -> float:
    """Value noise in space."""
    i, j, k = math.floor(x), math.floor(y), math.floor(z)
    u, v, w = ramp(0.0, 1.0, x - i), ramp(0.0, 1.0, y - j), ramp(0.0, 1.0, z - k)
    total = 0.0
    for a in range(2):
        for b in range(2):
            p, q = (i + a) & 63, (j + b) & 63
            along = mix(_LATTICE[p, q, k & 63], _LATTICE[p, q, (k + 1) & 63], w)
            total += along * (u if a else 1 - u) * (v if b else 1 - v)
    return total


@kernel
def fractal(x: float, y: float, octaves: int, gain: float) -> float:
    """Octaves of noise, each half the size and `gain` times the strength, turned to hide the lattice."""
    total, strength = 0.0, 1.0
    for _ in range(octaves):
        x, y = 1.6 * x - 1.2 * y + 7.3, 1.2 * x + 1.6 * y + 1.7
        total += strength * noise2(x / 2, y / 2)
        strength *= gain
    return total
