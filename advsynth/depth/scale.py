"""Give metres to a model's relative inverse depth: ``1 / z = s d + b``, from the best evidence at hand."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from advsynth.depth.arrays import Map, as_pixels, resize
from advsynth.depth.geometry.frame import WorkingImage
from advsynth.depth.geometry.objects import guessed_inverse
from advsynth.depth.geometry.pose import Values, Viewpoint, find_viewpoint, ground_profile, rising_line, settle_camera
from advsynth.depth.sizes import checked_range
from advsynth.errors import InputError
from advsynth.scene import Camera, Depth, ScaleSource

# The range assumed when nothing gives the scale: close inspection from a drone, and a street at eye level.
AERIAL_RANGE_M = (8.0, 40.0)
STREET_RANGE_M = (4.0, 60.0)
FARTHEST_M = 5000.0
# A map of unknown offset may give the sky up to this fraction of its nearest value.
MAX_SKY_LEVEL = 0.15

# Models are trained to give sky 0; this fraction of the nearest value allows for their noise.
_SKY_LEVEL = 0.004
_MOST_READINGS = 400

Line = tuple[float, float]


@dataclass(frozen=True, slots=True, eq=False)
class _RelativeMap:
    """A relative map at its frame's size, scaled so that the nearest things are about 1."""

    frame: WorkingImage
    view: Viewpoint
    relative: Map
    has_sky: bool

    @property
    def extremes(self) -> tuple[float, float]:
        """The values of the farthest and the nearest things."""
        solid = self.relative[self.relative > _SKY_LEVEL] if self.has_sky else self.relative
        low, high = np.percentile(solid if solid.size else [0.0, 1.0], [2, 98])
        return float(low), float(high)

    def of_objects(self) -> Values:
        """Each labelled object's value: the nearer part of its box, since a thin object leaves most of it empty."""
        return np.array(
            [
                np.percentile(self.relative[int(top) : int(bottom) + 1, int(left) : int(right) + 1], 75)
                for left, top, right, bottom in self.frame.corners
            ]
        )


def to_metres(
    relative_inverse: NDArray[np.floating],
    image: NDArray,
    camera: Camera,
    boxes: ArrayLike | None = None,
    heights_m: ArrayLike | None = None,
    *,
    measured: NDArray[np.floating] | None = None,
    near_m: float | None = None,
    far_m: float | None = None,
    source: str,
    max_sky_level: float = MAX_SKY_LEVEL,
) -> tuple[Depth, Camera]:
    """Turn relative inverse depth (larger is nearer, sky is 0) into inverse metres, at the same size.

    Args:
        relative_inverse: H x W, of the image's shape but any size.
        image: RGB, uint8 or float in 0..1.
        camera: What is known of the camera.
        boxes: N x 4 labelled boxes, xywh in the image's pixels.
        heights_m: Each box's real height, NaN if unknown.
        measured: A map of any size in metres, with 0 or NaN where there is no reading.
        near_m, far_m: The range to assume, used only when nothing else gives the scale.
        source: The name to record.
        max_sky_level: What looks like sky is taken for it only below this fraction of the nearest value.

    Returns:
        The depth, and the camera with its height and pitch filled in.
    """
    near_m, far_m = checked_range(near_m, far_m)
    relative = np.nan_to_num(np.asarray(relative_inverse, dtype=np.float32), posinf=0.0, neginf=0.0)
    if relative.ndim != 2 or relative.size == 0:
        raise InputError(f"a depth map must be H x W, not of shape {relative.shape}")
    view = find_viewpoint(WorkingImage.of(as_pixels(image), camera, boxes, heights_m), camera)
    frame = view.frame
    relative, scene = _normalise(relative, frame, view, max_sky_level)

    assumed = _assumed(scene, near_m, far_m)
    scale_source: ScaleSource
    if measured is not None and (line := _from_readings(relative, measured, assumed)):
        scale_source = "measured"
    elif camera.height_m is not None and (line := _from_camera(scene, camera, near_m)):
        scale_source = "camera"
    elif line := _from_objects(scene, assumed):
        scale_source = "objects"
    else:
        line, scale_source = assumed, "assumed"

    slope, offset = line
    # With no sky nothing is endlessly far, whatever a fit made nearer to the camera says of the farthest pixels.
    floor = 1 / FARTHEST_M if scene.has_sky else max(1 / FARTHEST_M, (slope + offset) / 100)
    inverse = np.maximum(relative * np.float32(slope) + np.float32(offset), np.float32(floor))
    if scene.has_sky:
        inverse[relative <= _SKY_LEVEL] = 0
    return Depth(inverse, source, scale_source), settle_camera(frame, camera, view.camera, resize(inverse, frame.size))


def _normalise(relative: Map, frame: WorkingImage, view: Viewpoint, max_sky_level: float) -> tuple[Map, _RelativeMap]:
    """Put the sky at 0 and the nearest things at 1. A model's 0 is sky only where a sky can be."""
    small = resize(relative, frame.size)
    nearest = float(np.percentile(small, 99))
    zero = min(0.0, float(small.min()))
    if view.sky is not None and (level := float(np.percentile(small[view.sky.open], 60))) < max_sky_level * nearest:
        zero = level
    span = nearest - zero if nearest > zero else max(float(small.max()) - zero, 1.0)
    small = (small - zero) / span
    endless = (small <= _SKY_LEVEL) & (frame.descent(view.camera) < 0.01)
    # A sky of an unusual colour, as at dusk, is still smooth.
    has_sky = endless.mean() > 0.002 and (view.sky is not None or np.median(np.hypot(frame.dx, frame.dy)[endless]) < 1)
    return (relative - zero) / span, _RelativeMap(frame, view, small, bool(has_sky))


def _assumed(scene: _RelativeMap, near_m: float | None, far_m: float | None) -> Line:
    usual_near, usual_far = AERIAL_RANGE_M if scene.view.aerial else STREET_RANGE_M
    near = near_m or min(usual_near, (far_m or np.inf) / 2)
    far = far_m or max(usual_far, 2 * near)
    low, high = scene.extremes
    if scene.has_sky and far_m is None:
        slope = 1 / near / high
        if near_m is None and scene.view.aerial and len(scene.frame.corners):
            # What was labelled is what the drone came to see, so it is not lost in the distance.
            wanted = guessed_inverse(scene.view) / np.maximum(scene.of_objects(), 0.25 * high)
            slope = max(slope, float(np.median(wanted)))
        return slope, 0.0
    if high - low < 1e-4:
        return 0.0, 1 / far
    slope = (1 / near - 1 / far) / (high - low)
    return slope, 1 / far - slope * low


def _from_readings(relative: Map, measured: NDArray[np.floating], assumed: Line) -> Line | None:
    metres = np.asarray(measured)
    if metres.ndim != 2:
        raise InputError(f"measured depth must be H x W, not of shape {metres.shape}")
    read = np.flatnonzero(np.isfinite(metres) & (metres > 0))
    read = read[np.linspace(0, len(read) - 1, min(len(read), _MOST_READINGS)).astype(int)]
    rows, columns = (
        ((index + 0.5) * wanted / size).astype(int)
        for index, wanted, size in zip(np.unravel_index(read, metres.shape), relative.shape, metres.shape, strict=True)
    )
    values, inverse = relative[rows, columns].astype(np.float64), 1 / metres.flat[read].astype(np.float64)
    return rising_line(values, inverse) or _rescaled(assumed, values, inverse)


def _from_camera(scene: _RelativeMap, given: Camera, near_m: float | None) -> Line | None:
    frame, view = scene.frame, scene.view
    camera = settle_camera(frame, given, view.camera, scene.relative) if scene.has_sky else view.camera
    descent, values = ground_profile(frame, camera, scene.relative)
    ground = descent / view.height_m
    if not len(ground):
        return None
    if scene.has_sky:
        return _rescaled((1.0, 0.0), values, ground)
    # From the air the ground spans too little depth to say how near the tower in front of it is.
    far_value, far = float(np.median(values)), float(np.median(ground))
    if view.aerial and len(frame.corners):
        near_value = float(np.median(scene.of_objects()))
        near = float(np.median(np.where(frame.standing, 0.0, guessed_inverse(view))))
        if near > 2 * far and near_value > far_value + 0.2:
            return _through(far_value, far, near_value, near)
    if line := rising_line(ground, values):
        return 1 / line[0], -line[1] / line[0]
    # Straight down, the ground is all at one depth, and trees and roofs rise a little way from it.
    return _through(far_value, far, max(scene.extremes[1], far_value + 0.2), max(1.25 * far, 1 / (near_m or np.inf)))


def _from_objects(scene: _RelativeMap, assumed: Line) -> Line | None:
    usable = scene.frame.whole & np.isfinite(scene.frame.heights_m)
    if not usable.any():
        return None
    values, inverse = scene.of_objects()[usable], scene.frame.sized_inverse(scene.view.camera)[usable]
    largest = np.argsort(-inverse, kind="stable")[:_MOST_READINGS]
    values, inverse = values[largest], inverse[largest]
    # Sizes are known to a tenth or so, which fixes an offset only if the objects lie at very different distances.
    if not scene.has_sky and inverse.max() > 2 * inverse.min():
        line = rising_line(values, inverse)
        if line and line[0] * scene.extremes[0] + line[1] > 0:
            return line
    return _rescaled(assumed, values, inverse)


def _rescaled(line: Line, values: Values, inverse: Values) -> Line | None:
    """`line` times the one factor that best takes `values` to `inverse`."""
    predicted = line[0] * values + line[1]
    solid = predicted > _SKY_LEVEL * line[0]
    if not solid.any():
        return None
    factor = float(np.median(inverse[solid] / predicted[solid]))
    return line[0] * factor, line[1] * factor


def _through(far_value: float, far: float, near_value: float, near: float) -> Line:
    slope = (near - far) / (near_value - far_value)
    return slope, far - slope * far_value
