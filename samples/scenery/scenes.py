"""Compose a scene: where the camera flies, where the sun is and what hangs on the line."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from .land import elevation, terrain
from .mesh import UP, Array, Mesh, join
from .objects import KINDS, turn
from .raster import HEIGHT, WIDTH, View, direction
from .shading import Samples, photograph
from .towers import DESIGNS, Line, power_line
from .trees import vegetation


class Shot(NamedTuple):
    """A picture to take.

    Attributes:
        bearing_deg: The angle between the power line and the way the camera looks.
        range_m: The level distance to the nearest tower.
        height_m: The camera's height above the ground.
        objects: The class of each foreign object.
    """

    seed: int
    bearing_deg: float
    range_m: float
    height_m: float
    pitch_deg: float
    fov_deg: float
    objects: str


def take(shot: Shot) -> Samples:
    """Build the scene of a shot and render it. Its objects are labelled from 1, in order."""
    rng, plants, litter = np.random.default_rng(shot.seed).spawn(3)
    site = rng.uniform(0, 400)
    side = np.sign(shot.bearing_deg)
    # The tower stands off centre, which leaves room for the line to recede across the picture.
    eye = -shot.range_m * direction(shot.bearing_deg + side * rng.uniform(4, 12), 0)
    eye += UP * (elevation(eye[0], eye[1], site) + shot.height_m)
    view = View(eye, shot.bearing_deg, shot.pitch_deg, shot.fov_deg)
    sun = direction(shot.bearing_deg + rng.choice([-1, 1]) * rng.uniform(75, 140), rng.uniform(27, 50))
    cloud_cover = rng.uniform(-0.55, -0.2)

    lines_x = [0.0, side * rng.uniform(28, 40)][: rng.choice([1, 2], p=[0.35, 0.65])]
    lines = [
        power_line(rng, view, site, DESIGNS[rng.integers(len(DESIGNS))], x, rng.uniform(25, 50) if x else 0.0)
        for x in lines_x
    ]
    objects = _scatter(litter, view, lines[0], shot.objects.split())
    scenery = [terrain(view, site), vegetation(plants, view, site, lines_x), *(line.mesh for line in lines)]
    return photograph(join([*scenery, *objects]), view, sun, site, cloud_cover)


def _scatter(rng: Generator, view: View, line: Line, kinds: list[str]) -> list[Mesh]:
    """Hang objects where they are wholly in view, apart from each other and large enough to learn from."""
    placed: list[Mesh] = []
    boxes: list[tuple[Array, Array]] = []
    for kind in kinds:
        make, least_m, most_m = KINDS[kind]
        shape = make(rng)
        spots = line.perches if kind == "nest" else line.snags
        # From above, a sheet that hung straight down would be seen edge on.
        blown_deg = 0.8 * view.pitch_deg if kind in ("kite", "rubbish") else 0.0
        depth = view.project(spots)[2]
        for spot in rng.permutation(spots[(depth > 6) & (depth < 45)].repeat(4, axis=0)):
            pose = turn(blown_deg, 0, rng.uniform(-25, 25) - view.azimuth_deg)
            mesh = shape.placed(spot, pose, rng.uniform(least_m, most_m))
            pixels = np.stack(view.project(mesh.corners[:, 0])[:2])
            low, high = pixels.min(axis=1), pixels.max(axis=1)
            inside = (low > 6).all() and (high < (WIDTH - 6, HEIGHT - 6)).all()
            apart = all((low > b + 14).any() or (high < a - 14).any() for a, b in boxes)
            body_x, _, body_m = view.project(spot * UP)  # the nearest tower stands on the z axis
            hidden = view.project(spot)[2] > body_m - 1 and low[0] - 22 < body_x < high[0] + 22
            if inside and apart and not hidden and min(high - low) > 20 and 32 < max(high - low) < 92:
                boxes.append((low, high))
                placed.append(mesh.labelled(len(boxes)))
                break
        else:
            raise ValueError(f"this view has no room for a {kind}")
    return placed
