"""Reading and writing image files. Arrays are RGB: OpenCV's BGR goes no further than this."""

import hashlib
import io
import os
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from advsynth.checks import number, unknown
from advsynth.datasets.headers import DAMAGE, camera_of, exif_of, open_header, orientation_of, upright_size
from advsynth.datasets.pixels import decode, turn_upright
from advsynth.datasets.records import ImageRecord
from advsynth.errors import InputError

# Which picture the labels were drawn on. auto: the upright one, unless the size they state says otherwise.
# exif: the upright one. stored: the pixels as stored, so labels turn with them. ignore: the tag is wrong.
ORIENTATIONS = ("auto", "exif", "stored", "ignore")
IMAGE_FORMATS = ("jpg", "png", "webp")
MAX_FILE_BYTES = 2 * 10**9

_LONGEST_SIDE = {"jpg": 65_500, "png": 1_000_000, "webp": 16_383}


@dataclass(frozen=True, slots=True)
class Photo:
    """A decoded image file.

    Attributes:
        pixels: H x W x 3, upright, 8-bit sRGB.
        sha256: Of the file's bytes.
        camera: The `Camera` fields that the file's metadata states.
        orientation: The EXIF orientation that was applied. With `sha256`, it identifies the pixels.
    """

    pixels: NDArray[np.uint8]
    sha256: str
    camera: dict[str, float] = field(default_factory=dict)
    orientation: int = 1


def read_photo(image: ImageRecord | str | os.PathLike[str], *, orientation: str = "auto") -> Photo:
    """Decode a record's image, or the file at a path. A bad file raises an `InputError` that names it.

    A record from `read_dataset` carries the orientation that fits its labels, so the policy need not be repeated.
    """
    check_orientation(orientation)
    record = image if isinstance(image, ImageRecord) else ImageRecord(0, Path(image), os.fspath(image))
    try:
        return _read(record, 1 if orientation == "ignore" else record.orientation)
    except (*DAMAGE, Image.DecompressionBombError) as error:
        raise InputError(f"{record.source}: {reason(error)}") from error


def check_orientation(policy: str) -> None:
    """Refuse a policy that is not one of `ORIENTATIONS`."""
    if policy not in ORIENTATIONS:
        raise unknown("orientation", policy, ORIENTATIONS)


def reason(error: Exception) -> str:
    """Why a file could not be read, without the absolute path that an `OSError` carries."""
    return getattr(error, "strerror", None) or str(error)


def encode_image(pixels: NDArray[np.uint8], image_format: str = "jpg", quality: int = 95) -> bytes:
    """The bytes of a file with no metadata, from H x W x 3 RGB or H x W grey. PNG is lossless and takes 16 bits too."""
    if image_format not in IMAGE_FORMATS:
        raise unknown("image format", image_format, IMAGE_FORMATS)
    quality = round(number("quality", quality, 1, 100))
    if pixels.dtype not in ((np.uint8, np.uint16) if image_format == "png" else (np.uint8,)):
        raise InputError(f"{image_format} cannot hold {pixels.dtype} pixels")
    if max(pixels.shape[:2]) > _LONGEST_SIDE[image_format]:
        raise InputError(f"{image_format} holds at most {_LONGEST_SIDE[image_format]:,} pixels a side")
    options = {"jpg": [cv2.IMWRITE_JPEG_QUALITY, quality], "png": [], "webp": [cv2.IMWRITE_WEBP_QUALITY, quality]}
    stored = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if pixels.ndim == 3 else pixels
    done, data = cv2.imencode(f".{image_format}", stored, options[image_format])
    if not done:
        raise InputError(f"an image of shape {pixels.shape} cannot be encoded as {image_format}")
    return data.tobytes()


def _read(record: ImageRecord, orientation: int | None) -> Photo:
    if record.path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"the file is past the limit of {MAX_FILE_BYTES // 10**9} GB")
    data = record.path.read_bytes()
    file = io.BytesIO(data)
    header = open_header(file)
    header_bytes = file.tell()
    exif = exif_of(header)
    orientation = orientation or orientation_of(exif)
    width, height = upright_size(header.size, orientation)
    if record.width and record.height and (width, height) != (record.width, record.height):
        raise InputError(f"the image is {width}x{height}, but its labels are for {record.width}x{record.height}")
    pixels = turn_upright(decode(header, data, header_bytes), orientation)
    return Photo(pixels, hashlib.sha256(data).hexdigest(), camera_of(header, exif), orientation)
