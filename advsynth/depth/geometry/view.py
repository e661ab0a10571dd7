"""Work out where the camera stands: its pitch, its height, and whether it is in a street or in the air."""

import math
from dataclasses import dataclass, replace

import numpy as np

from advsynth.depth.geometry.frame import Frame
from advsynth.depth.geometry.sky import Mask, Sky, open_sky, sky_around
from advsynth.depth.sizes import is_rod
from advsynth.scene import Camera, ScaleSource

STREET_HEIGHT_M = 1.5
AERIAL_HEIGHT_M = 15.0
HIGHEST_STREET_M = 5.0


@dataclass(frozen=True, slots=True, eq=False)
class View:
    """What kind of photograph this is.

    Attributes:
        camera: With its height and pitch filled in.
        aerial: Whether it looks over the things on the ground, and not up at them.
        sky: None if no sky is in view.
    """

    camera: Camera
    aerial: bool
    sky: Sky | None
    scale_source: ScaleSource

    @property
    def height_m(self) -> float:
        """The camera's height above the ground."""
        return self.camera.height_m or STREET_HEIGHT_M


def find_view(frame: Frame, camera: Camera) -> View:
    """Complete `camera` from labelled objects, the sky and the image's edges. What it already states is kept."""
    height = frame.size[1]
    standing = np.isfinite(frame.heights_m) & ~is_rod(frame.corners, frame.lens)
    pitch_deg = camera.pitch_deg
    if pitch_deg is None and (standing & frame.whole).any():
        pitch_deg = _pitch_from_objects(frame, camera, standing & frame.whole)
    allowed = ~frame.box_mask(standing)
    if pitch_deg is not None:
        allowed &= _above_horizon(frame, replace(camera, pitch_deg=pitch_deg))
    found = open_sky(frame, allowed)

    aerial = None if camera.height_m is None else camera.height_m > HIGHEST_STREET_M
    if pitch_deg is None:
        skyline = _lowest_sky(found)
        if aerial is None:
            aerial = not standing.any() and _looks_aerial(frame, skyline)
        if not aerial:
            pitch_deg = _pitch_at(frame, max(skyline + 0.03 * height, frame.lens.cy))
        elif skyline > 0:
            pitch_deg = _pitch_at(frame, skyline)
        else:
            pitch_deg = max(-90.0, _pitch_at(frame, 0) - 16)
    posed = replace(camera, pitch_deg=pitch_deg)

    height_m, scale_source = _height(frame, posed, standing & frame.whole)
    if aerial is None:
        aerial = (
            height_m > HIGHEST_STREET_M if height_m else pitch_deg < -15 or _looks_aerial(frame, _lowest_sky(found))
        )
    posed = replace(posed, height_m=height_m or (AERIAL_HEIGHT_M if aerial else STREET_HEIGHT_M))
    above = _above_horizon(frame, posed)
    found &= above
    return View(posed, aerial, sky_around(frame, found, above) if found.any() else None, scale_source)


def _above_horizon(frame: Frame, camera: Camera) -> Mask:
    return frame.descent(camera) < 0.01


def _pitch_at(frame: Frame, horizon_row: float) -> float:
    return math.degrees(math.atan((horizon_row - frame.lens.cy) / frame.lens.fy))


def _lowest_sky(found: Mask) -> int:
    rows = np.flatnonzero(found.mean(axis=1) > 0.02)
    return int(rows[-1]) + 1 if len(rows) else 0


def _looks_aerial(frame: Frame, skyline: int) -> bool:
    if len(frame.corners) and np.isnan(frame.heights_m).all():
        return True
    return skyline < 0.2 * frame.size[1]


def _pitch_from_objects(frame: Frame, camera: Camera, usable: Mask) -> float:
    """Things of known height shrink to nothing at the horizon: vote over horizon rows and camera heights."""
    feet = (frame.corners[usable, 3] - frame.lens.cy) / frame.lens.fy
    inverse = frame.sized_inverse[usable]
    largest = np.argsort(-inverse, kind="stable")[:24]
    feet, inverse = feet[largest], inverse[largest]
    heights = np.geomspace(0.6, 120, 40) if camera.height_m is None else np.array([camera.height_m])
    # Each object proposes a horizon for each height; the true height is where they agree.
    proposals = feet - heights[:, None] * inverse
    spread = 0.008 + 0.14 * heights[:, None] * inverse
    horizons = (proposals / spread**2).sum(1) / (1 / spread**2).sum(1)
    for _ in range(3):
        weights = 1 / (spread**2 + (proposals - horizons[:, None]) ** 2)
        horizons = (proposals * weights).sum(1) / weights.sum(1)
    misfit = (np.log1p(((proposals - horizons[:, None]) / spread) ** 2 / 2) * 1.5 + np.log(spread)).sum(1)
    misfit += np.log1p((np.log(heights / STREET_HEIGHT_M) / 0.3) ** 2) + np.log1p((horizons / 0.15) ** 2)
    return math.degrees(math.atan(horizons[misfit.argmin()]))


def _height(frame: Frame, camera: Camera, usable: Mask) -> tuple[float | None, ScaleSource]:
    if camera.height_m is not None:
        return camera.height_m, "camera"
    left, _, right, bottom = frame.corners[usable].T
    feet = np.stack([((left + right) / 2 - frame.lens.cx) / frame.lens.fx, (bottom - frame.lens.cy) / frame.lens.fy])
    descent = np.dot(camera.down[:2], feet) + camera.down[2]
    inverse = frame.sized_inverse[usable]
    below = descent > 0.005
    if not below.any():
        return None, "assumed"
    height_m = np.quantile(descent[below] / inverse[below], 0.5, weights=inverse[below], method="inverted_cdf")
    return float(np.clip(height_m, 0.3, 2000)), "objects"
