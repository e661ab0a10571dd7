"""What every depth source is given about one image, at the size of its finished map."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from advsynth.depth.arrays import resize
from advsynth.depth.geometry import geometry_depth
from advsynth.depth.refine import refine
from advsynth.depth.scale import MAX_SKY_LEVEL, to_metres
from advsynth.scene import Camera, Depth


@dataclass(frozen=True, slots=True)
class DepthInputs:
    """An image and the evidence for its scale.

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

    def from_geometry(self) -> tuple[Depth, Camera]:
        """Depth with no model."""
        return geometry_depth(self.image, self.camera, self.boxes, self.heights_m, near_m=self.near_m, far_m=self.far_m)

    def at_image_size(self, inverse: NDArray[np.float32]) -> NDArray[np.float32]:
        """A map at the image's size; a smaller one takes its edges from the image."""
        if inverse.shape[0] >= self.image.shape[0]:
            return resize(inverse, self.image.shape[1::-1])
        return refine(inverse, self.image)

    def in_metres(
        self, relative: NDArray[np.float32], source: str, max_sky_level: float = MAX_SKY_LEVEL
    ) -> tuple[Depth, Camera]:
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
            max_sky_level=max_sky_level,
        )
