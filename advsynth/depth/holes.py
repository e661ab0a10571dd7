"""Filling the holes of a sparse depth map, so that depth changes where the image does."""

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import solveh_banded

from advsynth.depth.geometry import geometry_depth
from advsynth.depth.view import capped_shape, resized
from advsynth.errors import InputError
from advsynth.scene import Camera

_SOLVE_AT_PX = 1280
# Neighbours whose Lab colours differ by this much are tied e times more weakly.
_EDGE = 3.0
_WEAKEST_TIE = 1e-4
# Readings spread about this many pixels in each round. A hole takes the first round that reaches it well.
_REACHES_PX = (4.0, 16.0, 128.0)
# Above the last reading there are walls, trees and poles, whose depth holds upwards rather than sideways.
_UPRIGHT = 30.0


def fill_holes(
    metres: ArrayLike, image: NDArray[np.uint8] | None = None, camera: Camera | None = None
) -> NDArray[np.float32]:
    """Fill a sparse map, such as LiDAR's, for `Depth.from_metres`. Readings are kept as they are.

    Args:
        metres: H x W. Zero, negative and NaN are no reading; inf is sky.
        image: The RGB photograph. With it, filled depth follows its edges and its sky becomes inf.
    """
    z = np.asarray(metres, np.float32)
    if z.ndim != 2 or not (z > 0).any():
        raise InputError(f"a sparse depth map must be H x W with at least one reading; this one has shape {z.shape}")
    if image is not None and (image.dtype != np.uint8 or image.shape[2:] != (3,)):
        raise InputError(f"the image must be H x W x 3 uint8, not {image.dtype} of shape {image.shape}")
    guide = None if image is None else resized(image, z.shape)
    with np.errstate(divide="ignore", over="ignore"):
        inverse = fill_inverse(np.where(z > 0, 1 / np.maximum(z, 1e-6), np.nan), guide, camera or Camera())
        return np.where(z > 0, z, 1 / inverse)


def fill_inverse(inverse: NDArray[np.float32], image: NDArray[np.uint8] | None, camera: Camera) -> NDArray[np.float32]:
    """Replace each NaN of an inverse map, in which 0 is sky. The image has the map's size."""
    holes = np.isnan(inverse)
    if not holes.any():
        return inverse
    if image is None:
        image = np.zeros((*inverse.shape, 3), np.uint8)
        sky = np.zeros_like(holes)
    else:
        sky = _unread_sky(holes, image, camera)
    if (holes <= sky).all():
        return np.nan_to_num(inverse)
    shape = capped_shape(*inverse.shape, _SOLVE_AT_PX)
    spread = _spread(shrink_sparse(inverse, shape), resized(image, shape))
    return np.where(sky, 0, np.where(holes, resized(spread, inverse.shape), inverse)).astype(np.float32)


def shrink_sparse(inverse: NDArray[np.float32], shape: tuple[int, int]) -> NDArray[np.float32]:
    """A smaller map, in which each pixel is the mean of the readings that it covers, or NaN."""
    known = ~np.isnan(inverse)
    if inverse.shape == shape or known.all():
        return resized(inverse, shape)
    with np.errstate(invalid="ignore"):
        return resized(np.nan_to_num(inverse), shape) / resized(known.astype(np.float32), shape)


def is_solid(known: NDArray[np.bool_]) -> bool:
    """Whether readings come in solid areas, as from a renderer, a network or stereo, and not as LiDAR's dots."""
    return np.count_nonzero(cv2.erode(known.view(np.uint8), np.ones((3, 3), np.uint8))) > 0.7 * known.sum()


def _unread_sky(holes: NDArray[np.bool_], image: NDArray[np.uint8], camera: Camera) -> NDArray[np.bool_]:
    """The holes that are sky, which no sensor gets a reading from."""
    sky = (geometry_depth(image, camera)[0].inverse == 0) & holes
    if is_solid(~holes):
        # The map's own outline is sharper than any guess from the image, so a hole is judged as a whole.
        count, labels = cv2.connectedComponents(holes.view(np.uint8), connectivity=4)
        share = np.bincount(labels[sky], minlength=count) / np.maximum(np.bincount(labels.ravel()), 1)
        return np.where(share[labels] > 0.75, holes, sky & (share[labels] > 0.1))
    # What lies between readings is a pale wall, however much it looks like sky.
    gap = np.ones((1 + 2 * (max(holes.shape) // 150),) * 2, np.uint8)
    return sky & (cv2.morphologyEx((~holes).view(np.uint8), cv2.MORPH_CLOSE, gap) == 0)


def _spread(inverse: NDArray[np.float32], image: NDArray[np.uint8]) -> NDArray[np.float32]:
    """At each pixel, a mean of the readings that are near it along paths that cross few edges."""
    lab = cv2.cvtColor(cv2.GaussianBlur(image.astype(np.float32) / 255, (3, 3), 0), cv2.COLOR_RGB2Lab)
    down, across = (
        np.exp(-np.linalg.norm(np.diff(lab, axis=axis), axis=2).astype(np.float64) / _EDGE) + _WEAKEST_TIE
        for axis in (0, 1)
    )
    known = ~np.isnan(inverse)
    readings = np.stack([np.nan_to_num(inverse), known]).astype(np.float64)
    total = np.zeros_like(readings)
    for level, reach_px in enumerate(_REACHES_PX):
        upright = _UPRIGHT if reach_px == _REACHES_PX[-1] else 1.0
        smooth = readings
        for share in (0.8, 0.2):
            stiffness = share * reach_px**2
            smooth = _smooth_rows(smooth, stiffness / upright * across)
            smooth = _smooth_rows(smooth.transpose(0, 2, 1), stiffness * upright * down.T).transpose(0, 2, 1)
        total += smooth * 0.03**level
    # A reading's weight underflows only where thousands of edges lie between; there the plain mean has to do.
    return ((total[0] + 1e-200 * inverse[known].mean(dtype=np.float64)) / (total[1] + 1e-200)).astype(np.float32)


def _smooth_rows(planes: NDArray[np.float64], ties: NDArray[np.float64]) -> NDArray[np.float64]:
    """Weighted least-squares smoothing along each row, as one tridiagonal system (the fast global smoother)."""
    if ties.size == 0:
        return planes
    to_next = np.pad(ties, ((0, 0), (0, 1))).ravel()
    bands = np.stack([1 + to_next + np.roll(to_next, 1), -to_next])
    solved = solveh_banded(bands, planes.reshape(len(planes), -1).T, lower=True, check_finite=False)
    return solved.T.reshape(planes.shape)
