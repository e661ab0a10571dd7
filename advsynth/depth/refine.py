"""Make the edges of a depth map follow the edges of its image."""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import sptsv

from advsynth.depth.arrays import Map, Pixels, as_pixels, capped, largest_channel, ramp, resize


def refine(inverse: NDArray[np.floating], image: NDArray) -> Map:
    """Enlarge an inverse depth map to its image (at most 2048 px on the long side), with the image's edges.

    This is a colour guided filter held within the range of each pixel's neighbours, so it makes no halo, does not
    copy texture into smooth depth, and keeps sky at exactly 0.
    """
    guide = capped(as_pixels(image))
    height, width = guide.shape[:2]
    coarse = np.asarray(inverse, dtype=np.float32)
    if coarse.shape[0] > height or coarse.shape[1] > width:
        coarse = resize(coarse, (width, height))
    radius = max(1, round(max(coarse.shape) / 250))
    window = np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)
    low, high = cv2.erode(coarse, window), cv2.dilate(coarse, window)
    terms = _local_colour_model(coarse, resize(guide, (coarse.shape[1], coarse.shape[0])), window.shape)
    # An even slope, such as the ground, has no edge to move, and the markings on it must not make one.
    even = cv2.blur(np.pad(coarse, radius, "reflect", reflect_type="odd"), window.shape)[radius:-radius, radius:-radius]
    bend = cv2.dilate(cv2.absdiff(coarse, even), window)
    edge = ramp(bend / (high - low + np.float32(1e-12)), 0.04, 0.12)
    refined = resize(coarse + edge * (terms.pop() - coarse), (width, height))
    for term, channel in zip(terms, cv2.split(guide), strict=True):
        slope = resize(term * edge, (width, height))
        slope *= channel
        refined += slope
    np.maximum(refined, resize(low, (width, height)), out=refined)
    return np.minimum(refined, resize(high, (width, height)), out=refined)


def _local_colour_model(values: Map, guide: Pixels, window: tuple[int, ...]) -> list[Map]:
    """Slopes for red, green and blue, and an offset, that predict `values` from colour in each window."""

    def mean(plane: NDArray) -> Map:
        return cv2.blur(plane, window)

    colours = [channel.astype(np.float32) for channel in cv2.split(guide)]
    means, level = [mean(colour) for colour in colours], mean(values)
    rr, rg, rb, gg, gb, bb = (
        mean(colours[i] * colours[j]) - means[i] * means[j] + (25.0 if i == j else 0.0)
        for i in range(3)
        for j in range(i, 3)
    )
    r, g, b = (mean(colour * values) - centre * level for colour, centre in zip(colours, means, strict=True))
    # Elimination by hand: numpy's batched solver is many times slower on 3 x 3 systems.
    green, blue = rg / rr, rb / rr
    gg, gb, bb, g, b = gg - green * rg, gb - green * rb, bb - blue * rb, g - green * r, b - blue * r
    slope_b = (b - gb / gg * g) / (bb - gb * gb / gg)
    slope_g = (g - gb * slope_b) / gg
    slope_r = r / rr - green * slope_g - blue * slope_b
    offset = level - slope_r * means[0] - slope_g * means[1] - slope_b * means[2]
    return [mean(term) for term in (slope_r, slope_g, slope_b, offset)]


def smooth_within_edges(
    values: Map, trust: Map | None, guide: Pixels, reach_px: float, edge: float, rounds: int = 2
) -> Map:
    """Smooth `values` over about `reach_px`, but not across colour steps much larger than `edge` (of 255).

    Pixels count in proportion to `trust`. Solves weighted least squares along rows and columns in turn (Min et al.,
    "Fast global image smoothing"); all the rows of a pass make one tridiagonal system.
    """
    if min(values.shape) < 2:
        return values
    falloff = (np.exp(-np.arange(256) / edge) + 1e-4).astype(np.float32)
    links = []
    for view in (guide, cv2.transpose(guide)):
        link = np.zeros(view.shape[:2], np.float32)
        link[:, :-1] = cv2.LUT(largest_channel(cv2.absdiff(view[:, 1:], view[:, :-1])), falloff)
        links.append(link.ravel())
    planes = values[None] if trust is None else np.stack([values * trust, trust])
    for turn in range(rounds):
        for link in links:
            pull = link * np.float32(reach_px**2 / 4**turn)
            diagonal = pull + 1
            diagonal[1:] += pull[:-1]
            solved = sptsv(diagonal, -pull[:-1], planes.reshape(len(planes), -1).T)[2]
            planes = np.stack([cv2.transpose(plane) for plane in solved.T.reshape(planes.shape)])
    return planes[0] if trust is None else planes[0] / np.maximum(planes[1], 1e-20)
