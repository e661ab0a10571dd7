"""Running a CycleGAN generator on a photograph of any size, with no seams and in bounded memory."""

import itertools
import math
import os
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from advsynth.checks import number
from advsynth.models.cyclegan import NORM_EPSILON, STRIDE, Generator
from advsynth.models.cyclegan_files import load_generator
from advsynth.models.devices import resolve_device
from advsynth.stylize.arrays import Pixels, checked, on_device, padded, shrunk, to_pixels, to_tensor
from advsynth.stylize.detail import carry_change
from advsynth.stylize.sources import generator_file

TILE_PX = 1024
_PATCHES = 48


class CycleGan:
    """A trained generator, to be called with an RGB uint8 image.

    Args:
        generator: A run of ``advsynth train cyclegan``, its checkpoint, a generator that the reference
            implementation saved, or the network itself, which then stays on its device.
        size: Run on a copy with this long side and carry the change to the photograph. By default it runs on the
            photograph itself.
    """

    def __init__(
        self, generator: str | os.PathLike[str] | Generator, *, size: int | None = None, device: str = "auto"
    ) -> None:
        self._size = None if size is None else int(number("size", size, 32))
        if not isinstance(generator, Generator):
            where = resolve_device(device)
            generator = load_generator(generator_file(generator)).to(where).to(memory_format=torch.channels_last)
        self._generator = generator

    def __call__(self, image: Pixels) -> Pixels:
        """The image in the generator's weather, at the same size."""
        image = checked(image)
        small = shrunk(image, self._size)
        return carry_change(image, small, translate(self._generator, small))


def translate(generator: Generator, image: Pixels, tile_px: int = TILE_PX) -> Pixels:
    """The generator's picture of `image`, with about `tile_px` squared pixels in the network at a time.

    Instance normalisation would give each tile a tone of its own. So all tiles are normalised by the same statistics,
    from patches all over the image, and overlap by all that a pixel can see: they meet exactly, with no blending.
    """
    device, whole = generator.head.weight.device, padded(image, 2 * STRIDE, STRIDE)
    height, width = image.shape[:2]
    with torch.inference_mode(), on_device(device):
        if whole.shape[0] * whole.shape[1] <= tile_px**2:
            return np.ascontiguousarray(to_pixels(generator(to_tensor(whole, device))[0])[:height, :width])
        statistics = _statistics(generator, to_tensor(_patches(whole, tile_px**2), device))
        result = np.empty_like(whole)
        spans = (_spans(side, tile_px, generator.reach_px) for side in whole.shape[:2])
        for (rows, own_rows), (columns, own_columns) in itertools.product(*spans):
            tile = generator(to_tensor(whole[rows, columns], device), _normaliser(statistics))
            result[rows, columns][own_rows, own_columns] = to_pixels(tile[0, :, own_rows, own_columns])
    return np.ascontiguousarray(result[:height, :width])


def _spans(side: int, tile_px: int, reach_px: int) -> list[tuple[slice, slice]]:
    """Along one axis: what each tile reads, and the part of that which it answers for."""
    count = 1 if side <= tile_px else math.ceil(side / max(tile_px - 2 * reach_px, tile_px // 2))
    cuts = [side // STRIDE * index // count * STRIDE for index in range(count + 1)]
    spans = []
    for start, stop in itertools.pairwise(cuts):
        first = max(start - reach_px, 0)
        spans.append((slice(first, stop + reach_px), slice(start - first, stop - first)))
    return spans


def _patches(image: Pixels, budget_px: int) -> Pixels:
    """Patches at the image's own scale, since a shrunk copy has sharper edges and so other statistics."""
    side = max(math.isqrt(budget_px // _PATCHES) // STRIDE, 2) * STRIDE
    height, width = (min(side, length) for length in image.shape[:2])
    # No two share a row or a column, and steps of the golden ratio spread them evenly.
    places = np.arange(_PATCHES) + 0.5
    tops = np.clip(places / _PATCHES * image.shape[0] - height / 2, 0, image.shape[0] - height).astype(int)
    lefts = np.clip(places * 0.618034 % 1 * image.shape[1] - width / 2, 0, image.shape[1] - width).astype(int)
    return np.stack([image[top : top + height, left : left + width] for top, left in zip(tops, lefts, strict=True)])


def _statistics(generator: Generator, patches: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The mean and the inverse deviation at each normalisation, over all the patches together."""
    found = []

    def pooled(maps: Tensor) -> Tensor:
        mean = maps.mean((0, 2, 3), keepdim=True)
        scale = (maps.sub_(mean).square().mean((0, 2, 3), keepdim=True) + NORM_EPSILON).rsqrt()
        found.append((mean, scale))
        return maps.mul_(scale)

    generator(patches, pooled)
    return found


def _normaliser(statistics: list[tuple[Tensor, Tensor]]) -> Callable[[Tensor], Tensor]:
    """For one pass through the generator."""
    remaining = iter(statistics)

    def fixed(maps: Tensor) -> Tensor:
        mean, scale = next(remaining)
        return maps.sub_(mean).mul_(scale)

    return fixed
