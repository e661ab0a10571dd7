"""Depth with no model and no download, from the sky, the ground, upright things and the labelled boxes."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from advsynth.depth.geometry.aerial import aerial_inverse
from advsynth.depth.geometry.frame import Frame
from advsynth.depth.geometry.objects import object_inverses, place_objects
from advsynth.depth.geometry.street import street_inverse
from advsynth.depth.geometry.view import find_view
from advsynth.depth.refine import as_pixels, map_size, refine, resize
from advsynth.scene import Camera, Depth

__all__ = ["geometry_depth"]


def geometry_depth(
    image: NDArray,
    camera: Camera,
    boxes: ArrayLike | None = None,
    heights_m: ArrayLike | None = None,
    *,
    near_m: float | None = None,
    far_m: float | None = None,
    quick: bool = False,
) -> tuple[Depth, Camera]:
    """Estimate a photograph's depth, and the pose of its camera."""
    pixels = as_pixels(image)
    frame = Frame.of(pixels, camera, boxes, heights_m, quick=quick)
    view = find_view(frame, camera)
    ground = frame.descent(view.camera) / view.camera.height_m
    inverse = aerial_inverse(frame, ground) if view.aerial else street_inverse(frame, view, ground)
    inverse = place_objects(frame, inverse, object_inverses(frame, view, ground))
    guide = frame.pixels if quick else resize(pixels, map_size(pixels))
    if not quick:
        inverse = refine(inverse, guide)
    if view.sky is not None:
        inverse *= view.sky.cover(guide)
    if view.scale_source == "assumed" and (near_m or far_m):
        inverse = np.where(inverse > 0, inverse.clip(1 / (far_m or np.inf), 1 / (near_m or 1e-3)), 0)
    return Depth(inverse, "geometry", view.scale_source), view.camera
