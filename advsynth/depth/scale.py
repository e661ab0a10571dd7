"""Give metres to a model's relative inverse depth: ``1 / z = s d + b``, from the best evidence at hand."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from advsynth.depth.geometry.frame import Frame
from advsynth.depth.geometry.view import find_view
from advsynth.depth.refine import as_pixels, resize
from advsynth.scene import Camera, Depth, ScaleSource

# Models are trained to give sky 0; this share of the nearest value allows for their noise.
_SKY_LEVEL = 0.005
_FEWEST_READINGS = 8
_FARTHEST_M = 2000.0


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

    Returns:
        The depth, and the camera with its height and pitch filled in.
    """
    relative = np.maximum(np.nan_to_num(np.asarray(relative_inverse, dtype=np.float32), posinf=0.0), 0)
    frame = Frame.of(as_pixels(image), camera, boxes, heights_m)
    view = find_view(frame, camera)
    relative /= max(float(np.percentile(resize(relative, frame.size), 99)), 1e-12)
    small = resize(relative, frame.size)
    has_sky = view.sky is not None
    solid = small[small > _SKY_LEVEL] if has_sky and (small > _SKY_LEVEL).any() else small
    low, high = np.percentile(solid, [2, 98])
    near, far = near_m or (8.0 if view.aerial else 4.0), far_m or 40.0
    scale_source: ScaleSource = "assumed"
    slope = 1 / near / max(high, 1e-6) if has_sky else (1 / near - 1 / far) / max(high - low, 1e-6)
    offset = 0.0 if has_sky else 1 / far - slope * low
    inverse = np.maximum(slope * relative + offset, 1 / _FARTHEST_M).astype(np.float32)
    if has_sky:
        inverse[relative <= _SKY_LEVEL] = 0
    return Depth(inverse, source, scale_source), view.camera
