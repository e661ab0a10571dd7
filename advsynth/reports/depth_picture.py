"""A depth map in colour, with its scale."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from advsynth.reports.drawing import PAPER, font

_SKY = (226, 234, 245)
_BAR_HEIGHT = 16


def depth_picture(inverse: NDArray[np.float32]) -> Image.Image:
    """Inverse metres from red (near) to blue (far) on a logarithmic scale, above a bar that gives the metres."""
    solid = inverse > 0
    if not solid.any():
        return Image.new("RGB", inverse.shape[::-1], _SKY)
    log_metres = -np.log(np.where(solid, inverse, 1))
    near, far = np.percentile(log_metres[solid], (1, 99)).tolist()
    far = max(far, near + 0.1)
    shares = (log_metres - near) / (far - near)
    shares[-_BAR_HEIGHT:], solid[-_BAR_HEIGHT:] = np.linspace(0, 1, inverse.shape[1]), True
    # The ends of the colour map are nearly black.
    levels = (235 - 215 * shares.clip(0, 1)).astype(np.uint8)
    colours = cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_TURBO), cv2.COLOR_BGR2RGB)
    colours[~solid] = _SKY
    picture = Image.fromarray(colours)
    pen = ImageDraw.Draw(picture)
    pen.line((0, picture.height - _BAR_HEIGHT, picture.width, picture.height - _BAR_HEIGHT), PAPER)
    for share, anchor in ((0.0, "lm"), (0.5, "mm"), (1.0, "rm")):
        metres = math.exp(near + share * (far - near))
        at = (4 + share * (picture.width - 8), picture.height - _BAR_HEIGHT / 2)
        label = f"{metres:,.0f} m" if metres >= 10 else f"{metres:.1f} m"
        pen.text(at, label, "#000000" if anchor == "mm" else PAPER, font(12), anchor=anchor)
    return picture
