"""A generator run one layer at a time, in bands of rows, with the maps between layers in temporary files.

Tiles that each went through the whole network would be normalised apart, and meet in seams. Here every layer is
normalised by the statistics of the whole image, so the result is that of one pass.
"""

import math
import tempfile
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from advsynth.models.cyclegan import NORM_EPSILON, Generator, to_image
from advsynth.stylize.arrays import Pixels, to_pixels, to_tensor

# Covers the widest kernel, and is even so that a band keeps its place on a stride's grid.
_OVERLAP_ROWS = 4


@dataclass(frozen=True, slots=True)
class _Maps:
    """Feature maps that are computed or read on demand: `rows(start, stop)` is (1, C, stop - start, W)."""

    height: int
    rows: Callable[[int, int], Tensor]

    def bands(self, count: int) -> Iterator[Tensor]:
        step = math.ceil(self.height / count)
        return (self.rows(start, min(start + step, self.height)) for start in range(0, self.height, step))


def run_in_bands(generator: Generator, image: Pixels, count: int) -> Pixels:
    """What `generator` makes of `image`, with one of `count` bands in memory at a time. Call it without gradients."""
    device = generator.head.weight.device
    maps = _Maps(len(image), lambda start, stop: 2 * to_tensor(image[start:stop], device) - 1)
    # Full-size maps are the largest and among the cheapest, so they are computed twice and never stored.
    maps = _normalised(_through(generator.stem, maps), count)
    for layer in generator.down:
        maps = _normalised(_stored(_through(layer, maps), count), count)
    for first, second in zip(generator.trunk[::2], generator.trunk[1::2], strict=True):
        change = _normalised(_stored(_through(first, maps), count), count)
        change = _normalised(_stored(_through(second, change), count), count, relu=False)
        maps = _stored(_sum(maps, change), count)
    maps = _normalised(_stored(_through(generator.up[0], maps), count), count)
    maps = _normalised(_through(generator.up[1], maps), count)
    result, top = np.empty_like(image), 0
    for band in _through(generator.head, maps).bands(count):
        result[top : top + band.shape[2]] = to_pixels(to_image(band)[0])
        top += band.shape[2]
    return result


def _through(layer: nn.Module, maps: _Maps) -> _Maps:
    scale = 2.0 if isinstance(layer, nn.ConvTranspose2d) else 0.5 if layer.stride == (2, 2) else 1.0

    def rows(start: int, stop: int) -> Tensor:
        first = max(int(start / scale) // 2 * 2 - _OVERLAP_ROWS, 0)
        last = min(math.ceil(stop / scale) + _OVERLAP_ROWS, maps.height)
        offset = round(first * scale)
        return layer(maps.rows(first, last))[:, :, start - offset : stop - offset]

    return _Maps(round(maps.height * scale), rows)


def _sum(one: _Maps, other: _Maps) -> _Maps:
    return _Maps(one.height, lambda start, stop: one.rows(start, stop).add_(other.rows(start, stop)))


def _normalised(maps: _Maps, count: int, *, relu: bool = True) -> _Maps:
    # Running sums: small tensors kept for each band would pin the large ones' freed memory.
    total, squares = (torch.zeros((), dtype=torch.float64) for _ in range(2))
    for band in maps.bands(count):
        own_mean = band.mean((2, 3), keepdim=True)
        within = band.sub_(own_mean).square_().mean((2, 3), keepdim=True)
        share, centre = band.shape[2] / maps.height, own_mean.cpu().double()
        total, squares = total + share * centre, squares + share * (within.cpu() + centre**2)
    mean, scale = total.to(band), (squares - total**2 + NORM_EPSILON).rsqrt().to(band)

    def rows(start: int, stop: int) -> Tensor:
        band = maps.rows(start, stop).sub_(mean).mul_(scale)
        return band.relu_() if relu else band

    return _Maps(maps.height, rows)


def _stored(maps: _Maps, count: int) -> _Maps:
    """The same maps in a file, in half precision. The file goes when nothing reads from it any more."""
    file = tempfile.TemporaryFile()  # noqa: SIM115 (it outlives this call)
    for band in maps.bands(count):
        file.write(band[0].permute(1, 2, 0).half().contiguous().cpu().numpy().data)
    (_, channels, _, width), device = band.shape, band.device

    def rows(start: int, stop: int) -> Tensor:
        read = np.empty((1, stop - start, width, channels), np.float16)
        file.seek(start * read[0, 0].nbytes)
        file.readinto(read.data)
        return torch.from_numpy(read).to(device).float().permute(0, 3, 1, 2)

    weakref.finalize(rows, file.close)
    return _Maps(maps.height, rows)
