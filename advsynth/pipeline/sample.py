"""An image with all that must move with it, and its way through augmentation and weather."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from advsynth.datasets.masks import box_mask
from advsynth.datasets.records import Annotation
from advsynth.depth.arrays import resize
from advsynth.errors import InputError
from advsynth.pipeline.keypoints import FlipMaps
from advsynth.pipeline.labels import move_annotations
from advsynth.pipeline.warp import PADDING_INVERSE, Warp
from advsynth.recipes import Draw
from advsynth.rendering import Blend, ObjectState, Rendered, render
from advsynth.scene import Camera, Depth
from advsynth.stylize.states import with_structure
from advsynth.stylize.structure import check_structure

if TYPE_CHECKING:
    from advsynth.pipeline.augmentation import Augmentation as Pipeline

# The largest image that a size or a mosaic may ask for.
MAX_SIDE_PX = 16_384


@dataclass(frozen=True, slots=True)
class Sample:
    """An RGB uint8 image with its depth, camera and labels.

    Attributes:
        source, sha256: The source image's identity, as `ImageRecord.source`, and the hash of its file.
        applied: The transforms that made it from the image, in order.
        partners: The other images that went into it.
        padded: Whether it has borders that a transform filled in.
    """

    pixels: NDArray[np.uint8]
    depth: Depth
    camera: Camera
    annotations: list[Annotation] = field(default_factory=list)
    source: str = ""
    sha256: str = ""
    applied: tuple[str, ...] = ()
    partners: tuple[str, ...] = ()
    padded: bool = False

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def boxes(self) -> NDArray[np.float64]:
        """N x 4: x, y, width and height of each annotation."""
        return np.array([annotation.bbox for annotation in self.annotations], dtype=np.float64).reshape(-1, 4)

    @property
    def inverse_depth(self) -> NDArray[np.float32]:
        """H x W, in 1/m: the depth at the image's size."""
        return resize(self.depth.inverse.astype(np.float32), self.size)

    def moved(self, pixels: NDArray[np.uint8], warp: Warp, flips: FlipMaps) -> Self:
        """The sample whose image `warp` turned into `pixels`."""
        return replace(
            self,
            pixels=pixels,
            depth=warp.depth(self.depth),
            camera=warp.camera(self.camera),
            annotations=move_annotations(self.annotations, warp, flips),
            padded=self.padded or warp.padding is not None,
        )

    def resized(self, size: tuple[int, int], canvas: tuple[int, int] | None = None) -> Self:
        """The sample at `size`, in the top left corner of a black `canvas` if one is given. Both are width, height."""
        canvas = canvas or size
        if self.size == size == canvas:
            return self
        pixels, warp = resize(self.pixels, size), Warp.scaling(self.size, size)
        if canvas != size:
            margins = ((0, canvas[1] - size[1]), (0, canvas[0] - size[0]))
            pixels = np.pad(pixels, (*margins, (0, 0)))
            padding = np.pad(np.zeros(size[::-1], bool), margins, constant_values=True)
            warp = replace(warp, size=canvas, padding=padding)
        return self.moved(pixels, warp, FlipMaps(()))


# Loads a random image of the same split, for a mosaic or a reference image.
Partners = Callable[[np.random.Generator], Sample]


@dataclass(frozen=True, slots=True)
class Weathered:
    """A finished sample.

    Attributes:
        sample: After every step.
        states: What the weather did to each of its annotations.
        clear: Before the styliser and the weather.
        rendered: What the renderer gave back. Its layers fit `clear`, and `sample` unless a later step moved pixels.
    """

    sample: Sample
    states: list[ObjectState]
    clear: Sample
    rendered: Rendered


def weather_sample(
    sample: Sample,
    draw: Draw,
    *,
    before: "Pipeline | None" = None,
    after: "Pipeline | None" = None,
    blend: Blend = "linear",
    partners: Partners | None = None,
    fit: Callable[[Sample], Sample] | None = None,
    stylize: Callable[[NDArray[np.uint8]], NDArray[np.uint8]] | None = None,
    device: str | None = None,
) -> Weathered:
    """Augment, `fit` to a size, `stylize`, render, measure and augment again. Only the draw's seed is random."""
    clear = before(sample, draw.seed, partners) if before else sample
    clear = fit(clear) if fit else clear
    boxes = clear.boxes
    scene = stylize(clear.pixels) if stylize else clear.pixels
    rendered = render(
        scene,
        draw.effects,
        clear.depth,
        camera=clear.camera,
        seed=draw.seed,
        boxes=boxes,
        blend=blend,
        device=device,
    )
    masks = [box_mask(each, *clear.size) if each.extra.get("segmentation") else None for each in clear.annotations]
    states = rendered.measure(boxes, masks)
    if stylize:
        states = list(map(with_structure, states, check_structure(clear.pixels, scene, boxes, masks)))
    pixels = with_padding(rendered.image, clear.pixels, clear.depth) if clear.padded else rendered.image
    if not after:
        return Weathered(replace(clear, pixels=pixels), states, clear, rendered)

    check_after(after)
    numbered = [replace(annotation, id=index) for index, annotation in enumerate(clear.annotations)]
    done = after(replace(clear, pixels=pixels, annotations=numbered), draw.seed + 1, partners)
    kept = [int(annotation.id) for annotation in done.annotations]
    annotations = [replace(each, id=clear.annotations[i].id) for i, each in zip(kept, done.annotations, strict=True)]
    return Weathered(replace(done, annotations=annotations), [states[index] for index in kept], clear, rendered)


def with_padding(weathered: NDArray, clear: NDArray, depth: Depth) -> NDArray:
    """`weathered` with the padding of `clear` put back, untouched by light, ground and lens."""
    return np.where(depth.inverse[..., None] >= PADDING_INVERSE / 2, clear, weathered)


def check_after(after: "Pipeline") -> None:
    """Refuse steps that cannot follow the weather."""
    if "Mosaic" in after.names:
        raise InputError("put Mosaic before the weather: after it, three of the four tiles would be clear")
