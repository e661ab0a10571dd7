"""Woods, hedgerows and lone trees, as clouds of leaves that get fewer and larger with distance."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from .land import survey
from .mesh import UP, Array, Mesh, join, rods, triangles, unit
from .raster import HEIGHT, WIDTH, View

FOLIAGE = np.array([[0.055, 0.105, 0.022], [0.085, 0.135, 0.028], [0.045, 0.090, 0.030], [0.125, 0.150, 0.035]])
BARK = (0.075, 0.058, 0.042)
BOUGHS = 26


def vegetation(rng: Generator, view: View, site: float, lines_x: Sequence[float]) -> Mesh:
    """Everything that grows in sight. Tall trees keep clear of the power lines at `lines_x`."""
    count = 150_000
    away = 2600 * rng.random(count) ** 1.15
    azimuth = np.radians(view.azimuth_deg + rng.uniform(-1, 1, count) * np.where(away < 70, 180, 50))
    x, y = view.eye[0] + away * np.sin(azimuth), view.eye[1] + away * np.cos(azimuth)
    z, wood, hedge, track = survey(x, y, site)
    # The square metres that each candidate stands for, which turns plants per square metre into odds.
    area = away * np.radians(np.where(away < 70, 360, 100)) * 2990 * (away / 2600) ** 0.13 / count
    draw = rng.random(count) / area * (1 + away / 900)
    clear = (np.abs(x[:, None] - np.asarray(lines_x)).min(axis=1) > 11) & (away > 16)
    tall = clear & (draw < wood / 48 + hedge / 60 + np.interp(away, [70, 130, 250], [1 / 190, 1 / 900, 1 / 9000]))
    bush = ~tall & (away < 900) & (draw < hedge / 4.5 + wood / 30 * ~clear + np.where(away < 90, 1 / 350, 1 / 1300))
    height = np.where(tall, rng.uniform(8, 18, count), rng.uniform(1.8, 4.6, count))
    foot = np.stack([x, y, z], axis=-1)
    column, row, _ = view.project(foot)
    margin = 40 + 25 / view.pixel_m(foot)
    seen = (abs(column - WIDTH / 2) < WIDTH / 2 + margin) & (abs(row - HEIGHT / 2) < HEIGHT / 2 + margin)
    keep = (tall | bush) & (track > 3.5) & seen
    return _plants(rng, foot[keep], height[keep], tall[keep], view.pixel_m(foot[keep]))


def _plants(rng: Generator, foot: Array, height: Array, tall: NDArray[np.bool_], pixel_m: Array) -> Mesh:
    count = len(foot)
    slender = np.where(rng.random(count) < 0.13, 0.5, 1.0)
    reach = height * np.where(tall, 0.36 * slender, 0.62) * rng.uniform(0.8, 1.2, count)
    radii = np.stack([reach, reach, height * np.where(tall, 0.43, 0.6)], axis=-1)
    centre = foot + UP * (height - radii[:, 2])[:, None]
    boughs = unit(rng.normal(size=(count, BOUGHS, 3)) + 0.25 * UP) * rng.uniform(0.4, 0.85, (count, BOUGHS, 1))
    tint = FOLIAGE[rng.integers(len(FOLIAGE), size=count)] * rng.uniform(0.8, 1.25, (count, 1))

    leaf_m = np.maximum(0.08, 1.15 * pixel_m)
    leaves = np.maximum(13 * reach * radii[:, 2] / leaf_m**2, 14).astype(int)
    plant = np.repeat(np.arange(count), leaves)
    total = len(plant)
    outward = unit(rng.standard_normal((total, 3), np.float32))
    spray = outward * (
        0.12 + 0.22 * rng.random((total, 1), np.float32) + 0.07 * rng.exponential(size=(total, 1)) ** 0.5
    )
    offset = boughs[plant, rng.integers(BOUGHS, size=total)] + spray * [1, 1, 0.7]
    blade = (rng.random((total, 3, 3), np.float32) - 0.5) * (2.4 * leaf_m[plant, None, None]).astype(np.float32)
    blade += (centre[plant] + offset * radii[plant])[:, None]
    # Leaves deep in the crown, or under it, see little of the sky.
    exposed = np.clip(0.15 + 0.85 * np.linalg.norm(offset, axis=1) + 0.3 * offset[:, 2], 0.25, 1.2)
    colour = tint[plant] * (exposed * rng.uniform(0.75, 1.3, total))[:, None]
    normals = unit(offset + 0.6 * outward + 0.35 * UP + 1.2 * (rng.random((total, 3), np.float32) - 0.5))

    near = tall & (pixel_m < 0.5)
    fork = (foot + 0.65 * (centre - foot))[near]
    tips = (centre[:, None] + boughs * radii[:, None])[near, :9].reshape(-1, 3)
    trunks = rods(foot[near] - UP, fork, height[near] / 50, BARK, sides=6)
    limbs = rods(fork.repeat(9, axis=0), tips, height[near].repeat(9) / 170, BARK)
    return join([triangles(blade, colour, translucency=0.25, normals=normals), trunks, limbs])
