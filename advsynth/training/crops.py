"""The part of an image that one training example shows: its zoom, its crop and its flip."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from advsynth.datasets import Annotation
from advsynth.models.detector import fitted_shape, resize
from advsynth.pipeline.warp import Warp
from advsynth.recipes import sample_seed
from advsynth.training.config import DataConfig


@dataclass(frozen=True, slots=True)
class CropWindow:
    """Resize from `source` to `scaled`, keep a window of `size` from `corner`, then mirror it. Pairs are (x, y)."""

    source: tuple[int, int]
    scaled: tuple[int, int]
    corner: tuple[int, int]
    size: tuple[int, int]
    mirrored: bool

    @property
    def warp(self) -> Warp:
        """The same as a map, for labels, depth and the camera."""
        matrix = Warp.scaling(self.source, self.scaled).matrix
        matrix[:2, 2] = np.negative(self.corner)
        if self.mirrored:
            matrix[0] = -matrix[0] + (0, 0, self.size[0])
        return Warp(self.source, self.size, matrix)

    @property
    def is_whole(self) -> bool:
        """Whether it leaves the image as it is."""
        return self.source == self.scaled == self.size and not self.mirrored

    def apply(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """What it shows of an H x W x 3 image."""
        (left, top), (width, height) = self.corner, self.size
        window = resize(pixels, (self.scaled[1], self.scaled[0]))[top : top + height, left : left + width]
        return np.ascontiguousarray(cv2.flip(window, 1) if self.mirrored else window)


def draw_window(
    config: DataConfig, source_size: tuple[int, int], objects: Sequence[Annotation], seed: int, source: str, epoch: int
) -> CropWindow:
    """A source image's random window in one epoch: no larger than the resized image or the crop, but maybe smaller."""
    (width, height), rng = source_size, np.random.default_rng(sample_seed(seed, source, "frame", 0, epoch))
    fitted = np.array(fitted_shape(height, width, config.long_side)[::-1])
    scaled = np.maximum(np.rint(fitted * np.exp(rng.uniform(*np.log(config.zoom)))), 1).astype(int)
    size = np.minimum(scaled, config.crop or fitted)
    first, last = np.zeros(2), scaled - size
    if config.crop and objects and rng.random() < config.crop_on_objects:
        box = np.reshape(objects[int(rng.integers(len(objects)))].bbox, (2, 2)) * scaled / (width, height)
        # Between the corner that just holds its near edges and the one that just holds its far edges.
        first, last = np.sort(np.clip([box[0], box[0] + box[1] - size], first, last), axis=0)
    left, top = np.rint(rng.uniform(first, last)).astype(int).tolist()
    mirrored = bool(rng.random() < config.flip)
    return CropWindow((width, height), tuple(scaled.tolist()), (left, top), tuple(size.tolist()), mirrored)
