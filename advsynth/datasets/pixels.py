"""Decoding any colour mode, bit depth and ICC profile to 8-bit sRGB."""

import functools
import io
from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms
from PIL.ImageFile import ImageFile

from advsynth.errors import InputError

# Conversions run on strips of about this many pixels, so that a large image is never copied whole.
_STRIP_PIXELS = 1 << 20
_END_OF_JPEG = b"\xff\xd9"


def decode(image: ImageFile, data: bytes, header_bytes: int) -> NDArray[np.uint8]:
    """H x W x 3 sRGB as stored, not yet turned upright. `image` is the header of `data`, `header_bytes` long."""
    if image.mode in ("F", "I"):
        raise InputError("32-bit or signed pixels have no fixed range; save the image with 8 or 16 bits")
    # libjpeg paints the missing part of a truncated file grey and carries on.
    if image.format == "JPEG" and data.rfind(_END_OF_JPEG, header_bytes) < 0:
        raise InputError("the file is truncated")
    profile = image.info.get("icc_profile")
    transform = _to_srgb(profile, "CMYK" if image.mode == "CMYK" else "RGB") if profile else None
    if image.format == "JPEG" and image.mode != "CMYK":
        pixels = _decode_jpeg(data)
        if transform:
            for rows in _strips(image):
                pixels[rows] = np.asarray(transform.apply(Image.fromarray(pixels[rows])))
        return pixels
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    for rows in _strips(image):
        pixels[rows] = _strip_to_rgb(image.crop((0, rows.start, image.width, rows.stop)), transform)
    return pixels


def turn_upright(pixels: NDArray[np.uint8], orientation: int) -> NDArray[np.uint8]:
    """Apply an EXIF orientation. `pixels` may be overwritten."""
    if orientation >= 5:
        pixels = np.asarray(cv2.transpose(pixels))
    flip = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    if flip is not None:
        cv2.flip(pixels, flip, dst=pixels)
    return pixels


def _decode_jpeg(data: bytes) -> NDArray[np.uint8]:
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise InputError("the JPEG data is damaged")
    return np.asarray(pixels)


def _strips(image: ImageFile) -> Iterator[slice]:
    step = max(1, _STRIP_PIXELS // image.width)
    return (slice(top, min(top + step, image.height)) for top in range(0, image.height, step))


def _strip_to_rgb(strip: Image.Image, transform: ImageCms.ImageCmsTransform | None) -> NDArray[np.uint8]:
    if strip.mode.startswith("I;16"):
        return (np.asarray(strip) >> 8).astype(np.uint8)[..., None]
    if strip.has_transparency_data:
        strip = Image.alpha_composite(Image.new("RGBA", strip.size, "white"), strip.convert("RGBA"))
    mode = transform.input_mode if transform else "RGB"
    if strip.mode != mode:
        strip = strip.convert(mode)
    return np.asarray(transform.apply(strip) if transform else strip)


@functools.lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """The conversion from an embedded profile, or None where it would change nothing."""
    try:
        transform = ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            ImageCms.Intent.RELATIVE_COLORIMETRIC,
            flags=ImageCms.Flags.BLACKPOINTCOMPENSATION,
        )
    except (ImageCms.PyCMSError, OSError):
        return None  # A broken or grey profile: viewers show the values as they are, and so they were labelled.
    if mode == "RGB":
        # sRGB goes under many names, so it is recognised by what it does.
        probe = np.stack(np.meshgrid(*[np.arange(0, 256, 51, dtype=np.uint8)] * 3), axis=-1).reshape(1, -1, 3)
        if np.abs(np.asarray(transform.apply(Image.fromarray(probe)), dtype=int) - probe).max() <= 2:
            return None
    return transform
