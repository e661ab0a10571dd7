"""Triangles with materials, and the shapes that everything is built from. Metres; z is up."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.floating]
UP = np.array([0.0, 0.0, 1.0])
GROUND = -1


class Mesh(NamedTuple):
    """N triangles.

    Attributes:
        corners: N x 3 x 3.
        normals: N x 3, for shading.
        material: N x 5: linear RGB albedo, gloss and translucency.
        label: N: 0 for scenery, `GROUND`, or the number of a foreign object, from 1.
    """

    corners: Array
    normals: Array
    material: Array
    label: NDArray[np.int8]

    def placed(self, at: ArrayLike, turn: Array | None = None, scale: float = 1.0) -> "Mesh":
        """A copy scaled, turned by a rotation matrix and then moved."""
        turn = np.eye(3) if turn is None else turn
        return self._replace(corners=self.corners @ (scale * turn.T) + np.asarray(at), normals=self.normals @ turn.T)

    def labelled(self, label: int) -> "Mesh":
        """The same triangles under another label."""
        return self._replace(label=np.full_like(self.label, label))


def unit(vectors: ArrayLike) -> Array:
    """The vectors along the last axis, scaled to length 1."""
    vectors = np.asarray(vectors)
    return vectors / np.sqrt(np.einsum("...i,...i", vectors, vectors) + 1e-20)[..., None]


def triangles(
    corners: Array, colour: ArrayLike, gloss: float = 0.0, translucency: float = 0.0, normals: Array | None = None
) -> Mesh:
    """A mesh in one colour, or in one for each triangle."""
    if normals is None:
        normals = unit(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]))
    material = np.empty((len(corners), 5), np.float32)
    material[:, :3], material[:, 3], material[:, 4] = colour, gloss, translucency
    return Mesh(corners, normals, material, np.zeros(len(corners), np.int8))


def join(meshes: Iterable[Mesh]) -> Mesh:
    """Many meshes as one."""
    corners, normals, material, label = zip(*meshes, strict=True)
    floats = (np.concatenate(part, dtype=np.float32) for part in (corners, normals, material))
    return Mesh._make([*floats, np.concatenate(label)])


def sheet(grid: Array, colour: ArrayLike, gloss: float = 0.0, translucency: float = 0.0) -> Mesh:
    """The surface through a ... x U x V x 3 grid of points. `colour` broadcasts over the grid."""
    a, b, c, d = grid[..., :-1, :-1, :], grid[..., 1:, :-1, :], grid[..., 1:, 1:, :], grid[..., :-1, 1:, :]
    corners = np.stack([a, b, c, a, c, d], axis=-2).reshape(-1, 3, 3)
    colours = np.broadcast_to(colour, grid.shape)[..., :-1, :-1, :].reshape(-1, 3)
    normals = unit(np.cross(c - a, d - b)).reshape(-1, 3)
    return triangles(corners, colours.repeat(2, axis=0), gloss, translucency, normals.repeat(2, axis=0))


def rods(starts: Array, ends: Array, radius: ArrayLike, colour: ArrayLike, gloss: float = 0.0, sides: int = 4) -> Mesh:
    """Prisms between pairs of points, with one radius and colour for all or one for each."""
    along = unit(ends - starts)
    across = unit(np.cross(along, [0.31, 0.17, 0.93]))
    angle = np.linspace(0, 2 * np.pi, sides + 1)[:, None]
    ring = across[:, None] * np.cos(angle) + np.cross(along, across)[:, None] * np.sin(angle)
    ring = ring * np.reshape(radius, (-1, 1, 1))
    grid = np.stack([starts[:, None] + ring, ends[:, None] + ring], axis=2)
    return sheet(grid, np.reshape(colour, (-1, 1, 1, 3)), gloss)


def lathe(radii: Array, heights: Array, sides: int) -> Array:
    """The grid of a profile spun about the z axis."""
    angle = np.linspace(0, 2 * np.pi, sides + 1)[:, None]
    return np.stack(np.broadcast_arrays(radii * np.cos(angle), radii * np.sin(angle), heights), axis=-1)
