"""Light a mesh with sun, sky and shadows, at several samples to a pixel."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from .land import ground_colour
from .mesh import GROUND, Array, Mesh, unit
from .noise import fractal, kernel, mix, noise3, ramp
from .raster import HEIGHT, SUPERSAMPLE, WIDTH, View, axes_towards, direction, rasterise
from .sky import HORIZON, paint_sky

SUNLIGHT = (2.05, 1.85, 1.50)
SKYLIGHT = (0.40, 0.50, 0.68)
BOUNCE = (0.22, 0.23, 0.14)
CLEAR_AIR_M = (8500.0, 7000.0, 5200.0)  # even clear air turns far hills blue
SHADOW_PX = 2048
SHADOW_REACH_M = (30.0, 170.0, 1100.0)


class Samples(NamedTuple):
    """Linear RGB, metres along the optical axis (inf for sky) and mesh label of every sample."""

    colour: Array
    depth_m: Array
    label: NDArray[np.int8]


def photograph(mesh: Mesh, view: View, sun: Array, site: float, cloud_cover: float) -> Samples:
    """Render a scene. `sun` is the unit vector towards the sun."""
    size = WIDTH * SUPERSAMPLE, HEIGHT * SUPERSAMPLE
    focal = view.focal_px * SUPERSAMPLE
    nearness, nearest = rasterise(mesh.corners, view.eye, view.axes, focal, *size, True)
    depth_m = np.where(nearest < 0, np.float32(np.inf), 1 / nearness)

    columns, rows = np.meshgrid(np.arange(WIDTH) + 0.5 - WIDTH / 2, np.arange(HEIGHT) + 0.5 - HEIGHT / 2)
    rays = unit(np.stack([columns, rows, np.full_like(rows, view.focal_px)], axis=-1) @ view.axes)
    colour = cv2.resize(cv2.GaussianBlur(paint_sky(rays, sun, site, cloud_cover), (0, 0), 0.7), size)

    sun_axes, casters = axes_towards(-sun), mesh.corners[mesh.label != GROUND]
    centres = view.eye + 0.7 * np.outer(SHADOW_REACH_M, direction(view.azimuth_deg, 0))
    shadows = np.stack(
        [
            rasterise(casters, centre, sun_axes, SHADOW_PX / 2 / reach, SHADOW_PX, SHADOW_PX, False)[0]
            for centre, reach in zip(centres, SHADOW_REACH_M, strict=True)
        ]
    )
    _shade(colour, depth_m, nearest, *mesh[1:], view.eye, view.axes, focal, site, sun_axes, shadows, centres)
    return Samples(colour, depth_m, np.where(nearest < 0, 0, mesh.label[nearest]))


@kernel
def _dot(a: Array, b: Array) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def _sunshine(x: float, y: float, z: float, axes: Array, shadows: Array, centres: Array) -> float:
    """The share of the sun that reaches a point, from the finest shadow map that holds it."""
    for k in range(len(shadows)):
        texel_m = 2 * SHADOW_REACH_M[k] / SHADOW_PX
        a, b, c = x - centres[k, 0], y - centres[k, 1], z - centres[k, 2]
        u = (a * axes[0, 0] + b * axes[0, 1] + c * axes[0, 2]) / texel_m + SHADOW_PX / 2
        v = (a * axes[1, 0] + b * axes[1, 1] + c * axes[1, 2]) / texel_m + SHADOW_PX / 2
        if min(u, v) > 1 and max(u, v) < SHADOW_PX - 2:
            nearness = 3.5 * texel_m - (a * axes[2, 0] + b * axes[2, 1] + c * axes[2, 2])
            lit = 0
            for row in range(int(v) - 1, int(v) + 2):
                for column in range(int(u) - 1, int(u) + 2):
                    lit += shadows[k, row, column] < nearness
            return lit / 9
    return 1.0


@kernel
def _shade(
    colour: Array,
    depth_m: Array,
    nearest: NDArray[np.int32],
    normals: Array,
    material: Array,
    label: NDArray[np.int8],
    eye: Array,
    axes: Array,
    focal: float,
    site: float,
    sun_axes: Array,
    shadows: Array,
    centres: Array,
) -> None:
    """Paint every surface over the sky that `colour` holds."""
    height, width = nearest.shape
    ray, normal, sun = np.empty(3), np.empty(3), -sun_axes[2]
    for row in range(height):
        for column in range(width):
            n = nearest[row, column]
            if n < 0:
                continue
            for c in range(3):
                ray[c] = ((column + 0.5 - width / 2) * axes[0, c] + (row + 0.5 - height / 2) * axes[1, c]) / focal
                ray[c] = (ray[c] + axes[2, c]) * depth_m[row, column]
                normal[c] = normals[n, c]
            x, y, z = eye[0] + ray[0], eye[1] + ray[1], eye[2] + ray[2]
            away = math.sqrt(_dot(ray, ray))
            gloss, translucency = material[n, 3], material[n, 4]
            facing = -_dot(normal, ray) / away
            if label[n] == GROUND:
                side = math.copysign(1.0, normal[2])
                albedo = ground_colour(x, y, site, away / focal / math.sqrt(abs(facing) + 0.01))
            else:
                side = 1.0 if facing > 0 or (label[n] == 0 and translucency > 0) else -1.0  # leaves face outwards
                worn = 1 + (0.2 if label[n] == 0 else 0.06) * noise3(4 * x, 4 * y, 4 * z)
                albedo = material[n, 0] * worn, material[n, 1] * worn, material[n, 2] * worn
            to_sun, upward = side * _dot(normal, sun), 0.5 + 0.5 * side * normal[2]
            shine = _sunshine(x, y, z, sun_axes, shadows, centres)
            if away > 250:
                shine *= 1 - 0.75 * ramp(250.0, 600.0, away) * ramp(0.15, 0.5, fractal(x / 600, y / 600 + site, 2, 0.5))
            direct = shine * max(to_sun, 0.0) + translucency * (0.35 + 0.65 * shine) * (0.25 + max(-to_sun, 0.0))
            glint = mirror = 0.0
            if gloss > 0:
                glint = gloss * shine * max(2 * abs(facing) * to_sun + _dot(ray, sun) / away, 0.0) ** 28
                mirror = gloss * (0.03 + 0.5 * (1 - abs(facing)) ** 4)
            for c in range(3):
                ambient = mix(BOUNCE[c], SKYLIGHT[c], upward)
                light = albedo[c] * (ambient + direct * SUNLIGHT[c]) + 0.6 * glint * SUNLIGHT[c] + mirror * ambient
                colour[row, column, c] = mix(0.9 * HORIZON[c], light, math.exp(-away / CLEAR_AIR_M[c]))
