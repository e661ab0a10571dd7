"""Images on their way into a network and out of it, and carrying a small copy's change to the full image."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor

from advsynth.depth.arrays import Map, Pixels
from advsynth.errors import AdvsynthError, InputError

_WINDOW_PX = 5
# Where the small copy varies by less than about 8 grey levels it tells nothing about contrast, which is then kept.
_FLAT_VARIANCE = 8.0**2
# No edge is turned over or wiped out, and no noise is much amplified.
_GAINS = (0.1, 1.5)


def checked(image: object, name: str = "the image") -> Pixels:
    """`image`, if it is H x W x 3 RGB uint8."""
    if not (isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size):
        found = f"{image.dtype} of shape {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
        raise InputError(f"{name} must be an H x W x 3 RGB array of uint8, not {found}")
    return np.ascontiguousarray(image)


def scaled(image: Pixels, scale: float) -> Pixels:
    """The image at `scale` times its size, and at least one pixel a side."""
    size = max(round(image.shape[1] * scale), 1), max(round(image.shape[0] * scale), 1)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def padded(image: Pixels, least: int, multiple: int = 1) -> Pixels:
    """The image mirrored on to the right and below, until each side is a `multiple` and at least `least`."""
    extra = [(0, max(least - side, -side % multiple)) for side in image.shape[:2]]
    return np.pad(image, (*extra, (0, 0)), "symmetric") if extra != [(0, 0)] * 2 else image


def to_tensor(images: Pixels, device: torch.device) -> Tensor:
    """One H x W x 3 image, or B of them, as (B, 3, H, W) in 0..1."""
    return torch.tensor(images.reshape(-1, *images.shape[-3:]), device=device).permute(0, 3, 1, 2) / 255


def to_pixels(image: Tensor) -> Pixels:
    """(3, H, W) in 0..1 as H x W x 3."""
    return (image.detach().clamp(0, 1) * 255).round().byte().permute(1, 2, 0).contiguous().cpu().numpy()


@contextmanager
def on_device(device: torch.device) -> Iterator[None]:
    """Float32 and repeatable convolutions, and an error that says what to do if the GPU is too small."""
    try:
        with (
            torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True),
            torch.autocast(device.type, enabled=False),
        ):
            yield
    except torch.OutOfMemoryError as error:
        raise AdvsynthError("the GPU is out of memory; try --workers 1, --fast or a smaller --size") from error


def via_small_copy(image: Pixels, long_side: int | None, change: Callable[[Pixels], Pixels]) -> Pixels:
    """`change` the image, or a copy of it if it is longer than `long_side`."""
    image = checked(image)
    small = scaled(image, min(1.0, long_side / max(image.shape[:2]))) if long_side else image
    return carry_change(image, small, change(small))


def carry_change(image: Pixels, before: Pixels, after: Pixels) -> Pixels:
    """Do to `image` what turned its small copy `before` into `after`.

    Around each small pixel the change is fitted as a gain and an offset for each channel, as in a guided filter.
    Those are smooth, so they can be enlarged, and every edge of the result is one of the image's own.
    """
    if before.shape == image.shape:
        return after
    mean = partial(cv2.blur, ksize=(_WINDOW_PX, _WINDOW_PX))
    old, new = before.astype(np.float32), after.astype(np.float32)
    old_mean, new_mean = mean(old), mean(new)
    covariance, variance = mean(old * new) - old_mean * new_mean, mean(old * old) - old_mean**2
    # Flat parts lean on the gain of the edges around them, so that a veil dims fine detail too.
    wide = (0, 0), max(before.shape) / 12
    usual = (cv2.GaussianBlur(covariance, *wide) + 1) / (cv2.GaussianBlur(variance, *wide) + 1)
    gain = np.clip((covariance + _FLAT_VARIANCE * usual) / (variance + _FLAT_VARIANCE), *_GAINS)
    offset = new_mean - gain * old_mean
    result: Map = cv2.resize(mean(gain), image.shape[1::-1])
    result *= image
    result += cv2.resize(mean(offset), image.shape[1::-1])
    return np.rint(result.clip(0, 255, out=result), out=result).astype(np.uint8)
