"""What every depth source is given about one photograph, at the size that maps are kept at."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from advsynth.depth.arrays import resize, resized
from advsynth.depth.geometry import geometry_depth
from advsynth.depth.geometry.frame import Frame
from advsynth.depth.geometry.ground import settle_camera
from advsynth.depth.geometry.view import find_view
from advsynth.depth.refine import refine
from advsynth.depth.scale import to_metres
from advsynth.scene import Camera, Depth


def posed(camera: Camera, image: NDArray[np.uint8], inverse: NDArray[np.float32]) -> Camera:
    """`camera`, with any unknown height and pitch read from the ground in a metric map."""
    if camera.height_m is not None and camera.pitch_deg is not None:
        return camera
    frame = Frame.of(image, camera, None, None, quick=True)
    small = resize(inverse, frame.size)
    # A level guess takes only the bottom of the image for ground, which is true at any pitch.
    level = replace(camera, pitch_deg=camera.pitch_deg or 0.0)
    found = settle_camera(frame, camera, level, small)
    if camera.pitch_deg is None and found.pitch_deg == 0.0:
        # No slope was found: the ground faces the camera, or is hidden.
        found = settle_camera(frame, camera, find_view(frame, camera).camera, small)
    return found


@dataclass(frozen=True, slots=True)
class View:
    """A photograph and the evidence for its scale.

    Attributes:
        image: RGB, at most `LONGEST_SIDE_PX` a side.
        boxes: N x 4, xywh in pixels of `image`.
        heights_m: The real height of what each box holds; NaN where unknown.
    """

    image: NDArray[np.uint8]
    camera: Camera
    boxes: NDArray[np.float64]
    heights_m: NDArray[np.float64]
    near_m: float | None = None
    far_m: float | None = None

    def by_geometry(self) -> tuple[Depth, Camera]:
        """Depth with no model."""
        return geometry_depth(self.image, self.camera, self.boxes, self.heights_m, near_m=self.near_m, far_m=self.far_m)

    def fitted(self, inverse: NDArray[np.float32]) -> NDArray[np.float32]:
        """A map at the image's size; a smaller one takes its edges from the image."""
        if inverse.shape[0] >= self.image.shape[0]:
            return resized(inverse, self.image.shape)
        return refine(inverse, self.image)

    def in_metres(self, relative: NDArray[np.float32], source: str) -> tuple[Depth, Camera]:
        """Inverse depth of unknown scale and offset, scaled by the best evidence at hand."""
        return to_metres(
            relative,
            self.image,
            self.camera,
            self.boxes,
            self.heights_m,
            near_m=self.near_m,
            far_m=self.far_m,
            source=source,
        )
