"""The camera and the z-buffer."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .mesh import UP, Array, unit
from .noise import kernel

WIDTH, HEIGHT = 640, 480
SUPERSAMPLE = 3
NEAR_M = 1.0


def axes_towards(forward: Array) -> Array:
    """Rows right, down and forward, for a view with no roll."""
    right = unit(np.cross(forward, UP))
    return np.stack([right, np.cross(forward, right), forward])


def direction(azimuth_deg: float, elevation_deg: float) -> Array:
    """A unit vector. Azimuth runs from +y towards +x."""
    azimuth, elevation = math.radians(azimuth_deg), math.radians(elevation_deg)
    level = math.cos(elevation)
    return np.array([math.sin(azimuth) * level, math.cos(azimuth) * level, math.sin(elevation)])


@dataclass(frozen=True)
class View:
    """A pinhole camera in the world."""

    eye: Array
    azimuth_deg: float
    pitch_deg: float
    fov_deg: float

    @property
    def axes(self) -> Array:
        """Rows right, down and forward."""
        return axes_towards(direction(self.azimuth_deg, self.pitch_deg))

    @property
    def focal_px(self) -> float:
        """The focal length in pixels of the finished image."""
        return WIDTH / 2 / math.tan(math.radians(self.fov_deg) / 2)

    def project(self, points: Array) -> tuple[Array, Array, Array]:
        """Pixel column, pixel row and depth of each point."""
        x, y, z = np.moveaxis((points - self.eye) @ self.axes.T, -1, 0)
        scale = self.focal_px / np.maximum(z, NEAR_M)
        return WIDTH / 2 + x * scale, HEIGHT / 2 + y * scale, z

    def pixel_m(self, points: Array) -> Array:
        """How wide a pixel is at each point."""
        return np.linalg.norm(points - self.eye, axis=-1) / self.focal_px


@kernel
def rasterise(
    corners: Array, origin: Array, axes: Array, scale: float, width: int, height: int, perspective: bool
) -> tuple[Array, NDArray[np.int32]]:
    """The nearest triangle at each pixel (-1 for none) and its nearness.

    In perspective, `scale` is the focal length and nearness is inverse depth. Otherwise they are pixels per
    metre and negative depth. Either way nearness is linear across a triangle's image.
    """
    nearness = np.full((height, width), -1e9, np.float32)
    nearest = np.full((height, width), -1, np.int32)
    p = np.empty((3, 3))
    for n in range(len(corners)):
        behind = False
        for k in range(3):
            x, y, z = corners[n, k, 0] - origin[0], corners[n, k, 1] - origin[1], corners[n, k, 2] - origin[2]
            for a in range(3):
                p[k, a] = axes[a, 0] * x + axes[a, 1] * y + axes[a, 2] * z
            behind |= perspective and p[k, 2] < NEAR_M
            zoom = scale / max(p[k, 2], NEAR_M) if perspective else scale
            p[k, 0] = p[k, 0] * zoom + width / 2 - 0.5
            p[k, 1] = p[k, 1] * zoom + height / 2 - 0.5
            p[k, 2] = zoom / scale if perspective else -p[k, 2]
        ax, ay, bx, by = p[1, 0] - p[0, 0], p[1, 1] - p[0, 1], p[2, 0] - p[0, 0], p[2, 1] - p[0, 1]
        area = ax * by - ay * bx
        if behind or abs(area) < 1e-9:
            continue
        left = max(math.ceil(min(p[0, 0], p[1, 0], p[2, 0])), 0)
        right = min(math.floor(max(p[0, 0], p[1, 0], p[2, 0])), width - 1)
        top = max(math.ceil(min(p[0, 1], p[1, 1], p[2, 1])), 0)
        bottom = min(math.floor(max(p[0, 1], p[1, 1], p[2, 1])), height - 1)
        for row in range(top, bottom + 1):
            for column in range(left, right + 1):
                x, y = column - p[0, 0], row - p[0, 1]
                u, v = (x * by - y * bx) / area, (ax * y - ay * x) / area
                if min(u, v, 1 - u - v) >= -1e-7:
                    near = p[0, 2] + u * (p[1, 2] - p[0, 2]) + v * (p[2, 2] - p[0, 2])
                    if near > nearness[row, column]:
                        nearness[row, column], nearest[row, column] = near, n
    return nearness, nearest
