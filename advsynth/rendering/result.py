"""A rendered image and its ground truth."""

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from advsynth.errors import InputError
from advsynth.rendering import kernels, shading
from advsynth.rendering.arithmetic import Colour
from advsynth.rendering.cpu import CpuFrame
from advsynth.rendering.measure import ObjectState, measure
from advsynth.rendering.plan import corners
from advsynth.rendering.survey import Field
from advsynth.scene import linear_to_srgb

Rgb = tuple[float, float, float]


class Rendered:
    """What `render` returns. Each layer is worked out when first read, from inputs that must not have changed.

    In the blending space, the layers give back the image as it is before the lens and the sensor::

        before_lens = (relit * transmission + airlight_map * (1 - transmission)) * (1 - particles)
                      + particle_colour * particles

    Attributes:
        image: RGB, of the input's shape and type.
    """

    def __init__(self, image: NDArray, frame: CpuFrame) -> None:
        self.image = image
        self._frame = frame

    @cached_property
    def transmission(self) -> NDArray[np.float32]:
        """H x W: the share of each pixel's light that crosses the veil."""
        return self._frame.render(kernels.TRANSMISSION, np.dtype(np.float32))

    @cached_property
    def particles(self) -> NDArray[np.float32]:
        """H x W: the opacity of drops and flakes."""
        marks = self._frame.marks
        return np.minimum(marks, 1) if marks.size else np.zeros(self.image.shape[:2], dtype=np.float32)

    @cached_property
    def relit(self) -> NDArray:
        """The scene after light and ground, before the veil; like `image` in shape and type."""
        return self._as_far_as(kernels.RELIT)

    @cached_property
    def before_lens(self) -> NDArray:
        """The image without lens drops, glow and sensor noise."""
        stages = self._frame.plan.stages
        return self._as_far_as(kernels.BEFORE_LENS) if stages.lens or stages.night else self.image

    @property
    def airlight(self) -> Rgb | None:
        """The veil's mean colour in sRGB, as given or estimated. None with no veil."""
        return self._coded(shading.airlight(1.0, self._frame.survey.settings)) if self._frame.plan.stages.veil else None

    @property
    def airlight_map(self) -> NDArray[np.float32]:
        """H x W x 3, sRGB in 0..1: the veil's colour, which `Overcast` makes uneven."""
        gain = self._frame.survey.fields.get(Field.SKY_GAIN, np.ones((1, 1), dtype=np.float32))
        # The gain is smooth, so a large image's map is encoded at a middling size.
        height, width = self.image.shape[:2]
        gain = cv2.resize(gain, (min(width, 512), min(height, 512)))
        light = np.dstack(shading.airlight(gain, self._frame.survey.settings))
        coded = linear_to_srgb(light) if self._frame.linear else light
        return np.asarray(cv2.resize(coded, (width, height)), dtype=np.float32)

    @property
    def particle_colour(self) -> Rgb:
        """The colour of drops and flakes, in sRGB."""
        return self._coded(shading.particle_colour(self._frame.survey.settings))

    def measure(self, boxes: ArrayLike, masks: Sequence[NDArray[np.bool_] | None] | None = None) -> list[ObjectState]:
        """How much of each object the weather left.

        Args:
            boxes: N x 4: x, y, width and height in pixels.
            masks: For each box, None or the object's mask over the box, at any resolution.
        """
        places = corners(boxes, self._frame.width, self._frame.height)
        if masks is not None and len(masks) != len(places):
            raise InputError(f"there are {len(places)} boxes but {len(masks)} masks")
        return measure(self._frame, self.image, places, [None] * len(places) if masks is None else masks)

    def _as_far_as(self, stop: int) -> NDArray:
        return self._frame.render(stop, self._frame.image.dtype).astype(self.image.dtype, copy=False)

    def _coded(self, light: Colour) -> Rgb:
        values = np.array(light, dtype=float)
        red, green, blue = np.round(linear_to_srgb(values) if self._frame.linear else values, 5).tolist()
        return red, green, blue
