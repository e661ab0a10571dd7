"""A power line along the y axis: lattice towers, insulator strings and sagging wires."""

from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from .land import elevation
from .mesh import UP, Array, Mesh, join, lathe, rods, sheet
from .raster import SUPERSAMPLE, View

INSULATORS = [(0.17, 0.27, 0.25), (0.11, 0.048, 0.03), (0.55, 0.56, 0.54)]  # glass; brown and grey porcelain
STRING_M = 1.7
ARM_RISE_M = 1.25
CORNERS = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])


class Design(NamedTuple):
    """A kind of tower: its height, and the height and reach of each pair of cross-arms."""

    height_m: float
    arms: tuple[tuple[float, float], ...]

    def half_width(self, z: float) -> float:
        """Half the side of the body at a height."""
        return float(np.interp(z, [0, self.arms[0][0], self.height_m - 2.5, self.height_m], [3.0, 0.95, 0.6, 0.08]))


DESIGNS = [
    Design(29.0, ((17.5, 4.2), (21.25, 5.3), (25.0, 3.9))),
    Design(26.0, ((17.5, 6.6), (21.25, 4.6))),
    Design(31.0, ((19.0, 5.8), (22.75, 4.8), (26.5, 3.8))),
]


class Line(NamedTuple):
    """A line, with N x 3 points where a nest could sit and where something could snag on a wire."""

    mesh: Mesh
    perches: Array
    snags: Array


def power_line(rng: Generator, view: View, site: float, design: Design, x: float, y: float) -> Line:
    """A line with one of its towers at (x, y)."""
    span_m = rng.uniform(58, 78)
    feet = [np.array([x, y + n * span_m, elevation(x, y + n * span_m, site)]) for n in range(-2, 8)]
    steel = np.array([0.30, 0.315, 0.33]) * rng.uniform(0.7, 1.15)
    insulator = INSULATORS[rng.integers(len(INSULATORS))]
    members = np.array([[*a, *b, radius] for a, b, radius in _members(design)])
    tips = np.array([[side * reach, 0, z] for (z, reach), side in product(design.arms, (-1, 1))])
    parts = []
    for foot in feet:
        finest = 0.5 * float(view.pixel_m(foot + 20 * UP)) / SUPERSAMPLE
        shown = members[members[:, 6] > 0.3 * finest]
        rust = rng.random((len(shown), 1)) ** 7 * 0.6
        colour = (steel * (1 - rust) + rust * [0.2, 0.1, 0.05]) * rng.uniform(0.8, 1.15, (len(shown), 1))
        parts.append(rods(shown[:, :3] + foot, shown[:, 3:6] + foot, np.maximum(shown[:, 6], finest), colour, 0.15))
        pads = foot + CORNERS * design.half_width(0)
        parts += [_footing().placed(pad) for pad in pads]
        parts += [_string(insulator).placed(foot + tip) for tip in tips]

    along = np.linspace(0, 1, 90)[:, None]
    snags = []
    for (a, b), clamp in product(pairwise(feet), [*(tips - STRING_M * UP), design.height_m * UP]):
        wire = a + clamp + (b - a) * along - UP * 4 * along * (1 - along) * span_m * (0.036 if clamp[0] else 0.02)
        least = 0.5 * view.pixel_m(wire[1:]) / SUPERSAMPLE
        # A wire drawn wider than it is, so that it does not break into dashes, is drawn paler too.
        pale = np.clip(1 - 0.026 / least, 0, 1)[:, None]
        parts.append(rods(wire[:-1], wire[1:], np.maximum(0.026, least), 0.16 + pale * [0.15, 0.19, 0.24], 0.1, 6))
        snags.append(wire[2:-2])

    perches = [
        [side * out, 0, z + 0.05]
        for (z, reach), side in product(design.arms, (-1, 1))
        for out in np.linspace(1.3, reach - 0.3, 6)
    ]
    return Line(join(parts), np.concatenate([foot + perches for foot in feet]), np.concatenate(snags))


def _members(design: Design) -> Iterator[tuple[Array, Array, float]]:
    """Both ends and the radius of every steel member."""

    def ring(z: float) -> Array:
        return CORNERS * design.half_width(z) + z * UP

    waist = design.arms[0][0]
    levels = [*(waist * np.array([0, 0.27, 0.49, 0.66, 0.8, 0.91])), *np.arange(waist, design.height_m - 0.9, 1.25)]
    for low, high in pairwise([*levels, design.height_m]):
        below, above = ring(low), ring(high)
        for k in range(4):
            yield below[k], above[k], 0.095 if low < waist else 0.075
            yield above[k], above[k - 1], 0.036
            for a, b in ((k, k - 1), (k - 1, k)):
                yield below[a], above[b], 0.048 if low < waist else 0.033
                if high - low > 2.5:
                    for share in (0.27, 0.77):
                        leg = a if share < 0.5 else b
                        yield (below[leg] + above[leg]) / 2, below[a] + share * (above[b] - below[a]), 0.026

    for (z, reach), side in product(design.arms, (-1, 1)):
        tip = np.array([side * reach, 0, z])
        roots = np.concatenate([level[level[:, 0] * side > 0] for level in (ring(z), ring(z + ARM_RISE_M))])
        yield from ((root, tip, 0.052) for root in roots)
        for inner, outer in pairwise(roots + share * (tip - roots) for share in (0, 0.27, 0.52, 0.76)):
            for a, b in ((0, 1), (0, 2), (1, 3)):
                yield outer[a], outer[b], 0.024
                yield inner[a], outer[b], 0.024


def _string(colour: tuple[float, float, float]) -> Mesh:
    """Eleven discs that hang from the origin, with the clamp that holds the wire."""
    heights = (np.linspace(-STRING_M + 0.2, -0.3, 11)[:, None] + [0, 0.005, 0.045, 0.06]).ravel()
    discs = sheet(lathe(np.tile([0.04, 0.15, 0.12, 0.045], 11), heights, 10), colour, 0.6)
    starts, ends = np.array([[0, 0, 0], [0, -0.3, -STRING_M]]), np.array([[0, 0, -STRING_M], [0, 0.3, -STRING_M]])
    return join([discs, rods(starts, ends, [0.025, 0.05], (0.25, 0.25, 0.25))])


def _footing() -> Mesh:
    return sheet(lathe(np.array([0.6, 0.55, 0]), np.array([-1, 0.3, 0.3]), 4), (0.42, 0.4, 0.36))
