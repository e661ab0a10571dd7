"""Running a CycleGAN generator on an image of any size, with no seams and in bounded memory.

A large image goes through one layer at a time, in bands of rows, with the maps between layers in temporary files.
Tiles that each went through the whole network would be normalised apart, and meet in seams. Here every layer is
normalised by the statistics of the whole image, so the result is that of one pass.
"""

import math
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from advsynth.checks import whole_number
from advsynth.errors import InputError
from advsynth.models.cyclegan import NORM_EPSILON, STRIDE, Generator, load_generator, to_image
from advsynth.models.devices import resolve_device
from advsynth.stylize.arrays import Pixels, on_device, padded, to_pixels, to_tensor, via_small_copy

# What a run of ours, and a run of the reference implementation, leave in their folders.
_GENERATOR_FILES = ("model.safetensors", "latest_net_G_A.pth", "latest_net_G.pth")
_AT_ONCE_PX = 1024**2
# What one pass through the paper's generator takes.
_BYTES_A_PIXEL = 1_000
# Covers the widest kernel, and is even so that a band keeps its place on a stride's grid.
_OVERLAP_ROWS = 4


class CycleGan:
    """A trained generator, to be called with an RGB uint8 image.

    Args:
        generator: A run of ``advsynth train cyclegan``, its checkpoint, a generator that the reference
            implementation saved, or the network itself, which then stays on its device.
        size: Run on a copy with this long side and carry the change to the image. By default it runs on the
            image itself.
    """

    def __init__(
        self, generator: str | os.PathLike[str] | Generator, *, size: int | None = None, device: str = "auto"
    ) -> None:
        self._size = None if size is None else whole_number("size", size, 32, 65_536)
        if not isinstance(generator, Generator):
            where = resolve_device(device)
            generator = load_generator(generator_file(generator)).to(where).to(memory_format=torch.channels_last)
        self._generator = generator

    def __call__(self, image: Pixels) -> Pixels:
        """The image in the generator's weather, at the same size."""
        return via_small_copy(image, self._size, lambda small: translate(self._generator, small))


def generator_file(generator: str | os.PathLike[str]) -> Path:
    """The file itself, or the clear-to-adverse generator in a training run's folder."""
    path = Path(generator).expanduser()
    found = next((each for each in (path, *(path / name for name in _GENERATOR_FILES)) if each.is_file()), None)
    if found is None:
        what = f"{path} holds none of {', '.join(_GENERATOR_FILES)}" if path.is_dir() else f"there is no {path}"
        raise InputError(f"{what}; name a generator's file with --generator, or train one: advsynth train cyclegan")
    return found


def translate(generator: Generator, image: Pixels, at_once_px: int | None = None) -> Pixels:
    """The generator's output for `image`, with about `at_once_px` pixels in the network at a time."""
    device, whole = generator.head.weight.device, padded(image, 2 * STRIDE, STRIDE)
    bands = math.ceil(whole.shape[0] * whole.shape[1] / (at_once_px or _room_px(device)))
    with torch.inference_mode(), on_device(device):
        if bands == 1:
            result = to_pixels(generator(to_tensor(whole, device))[0])
        else:
            result = _run_in_bands(generator, whole, bands)
    return np.ascontiguousarray(result[: image.shape[0], : image.shape[1]])


def _room_px(device: torch.device) -> int:
    """A GPU would wait for the bands' files, so a pass may take a quarter of its memory."""
    if device.type != "cuda":
        return _AT_ONCE_PX
    return min(torch.cuda.get_device_properties(device).total_memory // (4 * _BYTES_A_PIXEL), 16 * _AT_ONCE_PX)


@dataclass(frozen=True, slots=True)
class _FeatureMaps:
    """Feature maps that are computed or read on demand, in `count` bands. `rows(a, b)` is (1, C, b - a, W)."""

    height: int
    count: int
    rows: Callable[[int, int], Tensor]

    def bands(self) -> Iterator[Tensor]:
        step = math.ceil(self.height / self.count)
        return (self.rows(start, min(start + step, self.height)) for start in range(0, self.height, step))

    def through(self, layer: nn.Module) -> Self:
        scale = 2.0 if isinstance(layer, nn.ConvTranspose2d) else 0.5 if layer.stride == (2, 2) else 1.0

        def rows(start: int, stop: int) -> Tensor:
            first = max(int(start / scale) // 2 * 2 - _OVERLAP_ROWS, 0)
            last = min(math.ceil(stop / scale) + _OVERLAP_ROWS, self.height)
            offset = round(first * scale)
            return layer(self.rows(first, last))[:, :, start - offset : stop - offset]

        return replace(self, height=round(self.height * scale), rows=rows)

    def plus(self, other: Self) -> Self:
        return replace(self, rows=lambda start, stop: self.rows(start, stop).add_(other.rows(start, stop)))

    def relu(self) -> Self:
        return replace(self, rows=lambda start, stop: self.rows(start, stop).relu_())

    def normalised(self) -> Self:
        # Running sums: small tensors kept for each band would pin the large ones' freed memory.
        total, squares = (torch.zeros((), dtype=torch.float64) for _ in range(2))
        for band in self.bands():
            own_mean = band.mean((2, 3), keepdim=True)
            within = band.sub_(own_mean).square_().mean((2, 3), keepdim=True)
            fraction, centre = band.shape[2] / self.height, own_mean.cpu().double()
            total, squares = total + fraction * centre, squares + fraction * (within.cpu() + centre**2)
        mean, scale = total.to(band), (squares - total**2 + NORM_EPSILON).rsqrt().to(band)
        return replace(self, rows=lambda start, stop: self.rows(start, stop).sub_(mean).mul_(scale))

    def stored(self) -> Self:
        """The same maps in a file, in half precision. The file goes when nothing reads from it any more."""
        file = tempfile.TemporaryFile()  # noqa: SIM115 (it outlives this call)
        for band in self.bands():
            file.write(band[0].permute(1, 2, 0).half().contiguous().cpu().numpy().data)
        (_, channels, _, width), device = band.shape, band.device

        def rows(start: int, stop: int) -> Tensor:
            read = np.empty((1, stop - start, width, channels), np.float16)
            file.seek(start * read[0, 0].nbytes)
            file.readinto(read.data)
            return torch.from_numpy(read).to(device).float().permute(0, 3, 1, 2)

        weakref.finalize(rows, file.close)
        return replace(self, rows=rows)


def _run_in_bands(generator: Generator, image: Pixels, count: int) -> Pixels:
    """What `generator` makes of `image`, with one of `count` bands in memory at a time. Call it without gradients."""
    device = generator.head.weight.device
    maps = _FeatureMaps(len(image), count, lambda start, stop: 2 * to_tensor(image[start:stop], device) - 1)
    # Full-size maps are the largest and among the cheapest, so they are computed twice and never stored.
    maps = maps.through(generator.stem).normalised().relu()
    for layer in generator.down:
        maps = maps.through(layer).stored().normalised().relu()
    for first, second in zip(generator.trunk[::2], generator.trunk[1::2], strict=True):
        change = maps.through(first).stored().normalised().relu()
        change = change.through(second).stored().normalised()
        maps = maps.plus(change).stored()
    maps = maps.through(generator.up[0]).stored().normalised().relu()
    maps = maps.through(generator.up[1]).normalised().relu()
    result, top = np.empty_like(image), 0
    for band in maps.through(generator.head).bands():
        result[top : top + band.shape[2]] = to_pixels(to_image(band)[0])
        top += band.shape[2]
    return result
