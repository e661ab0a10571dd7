"""Colours, fonts and encoding for the pictures of every report."""

import io
import unicodedata
from functools import cache

from PIL import Image, ImageFont

INK = "#1f2430"
MUTED = "#667085"
RULE = "#d9dde5"
PAPER = "#ffffff"
ALARM = "#ff3b30"
SERIES = (
    *("#3b76d1", "#f0932b", "#2ea37a", "#9061c9", "#d65a8f", "#22aec2"),
    *("#a3a324", "#8c6248", "#27408b", "#7f8a99", "#f2c53d", "#1b6650"),
)


@cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own typeface, so that a picture has the same bytes on every machine."""
    return ImageFont.load_default(size)


def legible(text: str) -> str:
    """`text` in letters that the typeface has: accents are dropped, and other scripts become question marks."""
    plain = "".join(letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))
    return " ".join(plain.encode("ascii", "replace").decode().split())


def fitted(text: str, size: int, width: float) -> str:
    """`text`, legible and cut short if it is wider than `width` pixels."""
    text = legible(text)[:200]
    if font(size).getlength(text) <= width:
        return text
    while text and font(size).getlength(f"{text}...") > width:
        text = text[: len(text) * 9 // 10]
    return f"{text}..."


def encoded(picture: Image.Image, suffix: str) -> bytes:
    """The picture as a ``.png`` or ``.jpg`` file."""
    buffer = io.BytesIO()
    if suffix == ".png":
        picture.save(buffer, "PNG", compress_level=1)
    else:
        picture.save(buffer, "JPEG", quality=90, subsampling=0)
    return buffer.getvalue()
