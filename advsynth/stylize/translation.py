"""Running a CycleGAN generator on a photograph of any size, with no seams and in bounded memory."""

import math
import os

import numpy as np
import torch

from advsynth.checks import whole_number
from advsynth.models.cyclegan import STRIDE, Generator
from advsynth.models.cyclegan_files import load_generator
from advsynth.models.devices import resolve_device
from advsynth.stylize.arrays import Pixels, checked, on_device, padded, shrunk, to_pixels, to_tensor
from advsynth.stylize.bands import run_in_bands
from advsynth.stylize.detail import carry_change
from advsynth.stylize.sources import generator_file

_AT_ONCE_PX = 1024**2
# What one pass through the paper's generator takes.
_BYTES_A_PIXEL = 1_000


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
        self._size = None if size is None else whole_number("size", size, 32, 65_536)
        if not isinstance(generator, Generator):
            where = resolve_device(device)
            generator = load_generator(generator_file(generator)).to(where).to(memory_format=torch.channels_last)
        self._generator = generator

    def __call__(self, image: Pixels) -> Pixels:
        """The image in the generator's weather, at the same size."""
        image = checked(image)
        small = shrunk(image, self._size)
        return carry_change(image, small, translate(self._generator, small))


def translate(generator: Generator, image: Pixels, at_once_px: int | None = None) -> Pixels:
    """The generator's picture of `image`, with about `at_once_px` pixels in the network at a time."""
    device, whole = generator.head.weight.device, padded(image, 2 * STRIDE, STRIDE)
    bands = math.ceil(whole.shape[0] * whole.shape[1] / (at_once_px or _room_px(device)))
    with torch.inference_mode(), on_device(device):
        if bands == 1:
            result = to_pixels(generator(to_tensor(whole, device))[0])
        else:
            result = run_in_bands(generator, whole, bands)
    return np.ascontiguousarray(result[: image.shape[0], : image.shape[1]])


def _room_px(device: torch.device) -> int:
    """A GPU would wait for the bands' files, so a pass may take a quarter of its memory."""
    if device.type != "cuda":
        return _AT_ONCE_PX
    return min(torch.cuda.get_device_properties(device).total_memory // (4 * _BYTES_A_PIXEL), 16 * _AT_ONCE_PX)
