"""The four kinds of foreign object. Each is about one unit across, held at the origin, and faces along y."""

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from .mesh import UP, Array, Mesh, join, lathe, rods, sheet, unit

DYES = np.array(
    [
        [0.68, 0.035, 0.03],
        [0.80, 0.52, 0.03],
        [0.03, 0.16, 0.58],
        [0.80, 0.19, 0.025],
        [0.70, 0.09, 0.30],
        [0.03, 0.38, 0.16],
        [0.26, 0.06, 0.45],
    ]
)
PLASTICS = np.array([[0.58, 0.58, 0.56], [0.46, 0.47, 0.48], [0.035, 0.037, 0.04], [0.22, 0.38, 0.58]])


def turn(*degrees: float) -> Array:
    """The rotation about x, then y, then z."""
    return Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()


def nest(rng: Generator) -> Mesh:
    """A bowl woven from twigs about a dark core."""
    count, depth = 900, rng.uniform(0.42, 0.6)
    angle, level = rng.uniform(0, 2 * np.pi, count), rng.random(count)
    radius = (0.2 + 0.21 * np.sqrt(level)) * rng.uniform(0.65, 1.1, count) * (1 + 0.1 * np.sin(3 * angle))
    middle = np.stack([radius * np.cos(angle), radius * np.sin(angle), depth * level - 0.12], axis=-1)
    stray = np.where(rng.random((count, 1)) < 0.12, 1.3, 0.3)
    half = unit(unit(np.cross(middle, UP)) + stray * rng.normal(size=(count, 3))) * rng.uniform(0.08, 0.2, (count, 1))
    straw = rng.random((count, 1)) ** 2
    colour = (np.array([0.10, 0.062, 0.035]) + straw * [0.32, 0.25, 0.14]) * rng.uniform(0.75, 1.2)
    core = lathe(np.array([0, 0.2, 0.32, 0.3, 0]), depth * np.array([0, 0.1, 0.55, 0.85, 0.6]) - 0.12, 12)
    twigs = rods(middle - half, middle + half, rng.uniform(0.004, 0.009, count), colour, sides=3)
    return join([twigs, sheet(core, (0.05, 0.035, 0.02))])


def kite(rng: Generator) -> Mesh:
    """A diamond or a delta of dyed panels on two spars, with streamers."""
    u, v = np.meshgrid(np.linspace(-1, 1, 33), np.linspace(0, 1, 33), indexing="ij")
    delta = rng.random() < 0.45
    shoulder, span, length = (0.97, 0.6, 0.66) if delta else (0.33, 0.38, 0.95)
    x = u * span * np.interp(v, [0, shoulder, 1], [0, 1, 1 if delta else 0])
    z = -v * length + (0.12 * (1 - abs(u)) * v if delta else 0)
    y = 0.25 * abs(x) + 0.16 * np.sin(np.pi * abs(u)) * abs(x) + 0.008 * np.sin(19 * v + 7 * u)
    panels = [(u >= 0) + 2 * (v > 0.33), 4 * v + 1.5 * abs(u), 2.99 * abs(u)][rng.integers(3)].astype(int)
    dyes = rng.permutation(np.vstack([DYES, PLASTICS[0]]))
    sail = np.stack([x, y, z], axis=-1)
    wing = int(shoulder * 32)
    parts = [
        sheet(sail, dyes[panels % rng.integers(3, 5)], 0.05, 0.55),
        rods(sail[[16, 0, 32], [0, wing, wing]], sail[16, [32, wing // 2 + 5, wing // 2 + 5]], 0.008, (0.04,) * 3),
    ]
    t = np.linspace(0, 1, 24)[:, None]
    for root, dye in zip(sail[[3, 29] if delta else [16], -1], dyes, strict=False):
        path = root + np.hstack([0.07 * np.sin(rng.uniform(6, 10) * t) + 0.12 * t * t, 0.06 * np.sin(8 * t), -0.42 * t])
        parts.append(sheet(path + np.array([[[-0.025, 0, 0]], [[0.025, 0.01, 0]]]), dye, 0.0, 0.55))
    return join(parts).placed(0.1 * UP, turn(rng.uniform(-25, 10), rng.uniform(-50, 50), rng.uniform(-30, 30)))


def balloon(rng: Generator) -> Mesh:
    """One large balloon or a bunch of small ones, tugging at their strings."""
    count = rng.choice([1, 1, 2, 3, 4, 5])
    angle = np.linspace(0, np.pi, 60)
    radii = np.r_[0.05, 0.02, 0.02 + 0.41 * np.sin(angle) * (1 - 0.2 * np.cos(angle))]
    radii[-1] = 0
    skin = lathe(radii, np.r_[-0.05, -0.02, 0.5 - 0.5 * np.cos(angle)], 110)
    size = 0.85 / count**0.33
    parts = []
    for n, dye in enumerate(rng.permutation(DYES)[:count]):
        lean = turn(rng.uniform(-25, 25), (n - (count - 1) / 2) * 75 / count + rng.uniform(-6, 6), 0)
        knot = lean @ UP * (0.14 + 0.04 * count + 0.3 * (n % 2))
        parts.append(sheet(skin, 0.85 * dye + 0.02, 0.9, 0.22).placed(knot, lean, size * rng.uniform(0.9, 1.05)))
        parts.append(rods(np.zeros((1, 3)), knot[None], 0.004, (0.6, 0.6, 0.58)))
    return join(parts).placed(0 * UP, turn(0, rng.uniform(-35, 35), 0))


def rubbish(rng: Generator) -> Mesh:
    """Torn, crumpled plastic sheeting, draped over a wire and blown to one side."""
    u, v = np.meshgrid(np.linspace(-1, 1, 44), np.linspace(0, 1, 36), indexing="ij")
    colour, wind = PLASTICS[rng.integers(len(PLASTICS))], rng.uniform(-0.55, 0.55)

    def waves(frequency: float) -> Array:
        terms = rng.normal(size=(5, 3)) * [frequency, 0.7 * frequency, 9]
        return np.sum([np.sin(a * u + b * v + phase) for a, b, phase in terms], axis=0) / 2

    flaps = []
    for side, length in ((-1, rng.uniform(0.8, 1.05)), (1, rng.uniform(0.4, 0.8))):
        drop = v * length * np.interp(u, np.linspace(-1, 1, 10), rng.uniform(0.5, 1, 10))
        x = u * (0.13 + rng.uniform(0.18, 0.3) * np.sin(2.2 * v)) + wind * drop**1.5 + 0.04 * v * waves(5)
        y = side * 0.09 * np.sqrt(v) + np.sqrt(v) * (0.06 * waves(5) + 0.018 * waves(16))
        grid = np.stack([x, y, 0.03 - drop + 0.03 * v * waves(7)], axis=-1)
        flaps.append(sheet(grid, colour * (0.92 + 0.07 * waves(6))[..., None], 0.35, 0.3))
    return join(flaps)


# In the order of their category ids: the maker, and the least and greatest size in metres.
KINDS = {
    "nest": (nest, 0.8, 1.5),
    "kite": (kite, 0.9, 1.9),
    "balloon": (balloon, 0.7, 1.5),
    "rubbish": (rubbish, 0.9, 1.9),
}
