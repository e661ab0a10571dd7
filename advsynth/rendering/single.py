"""Rendering one image."""

from collections.abc import Iterable

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from advsynth.errors import InputError
from advsynth.rendering import kernels
from advsynth.rendering.cpu import CpuFrame
from advsynth.rendering.plan import Blend, make_plan
from advsynth.rendering.result import Rendered
from advsynth.rendering.sensor import WIDEST_PX
from advsynth.scene import Camera, Depth
from advsynth.weather import Effect, Rain

_DEFAULT_CAMERA = Camera()


def render(
    image: ArrayLike,
    effects: Effect | Iterable[Effect],
    depth: Depth,
    *,
    camera: Camera | None = None,
    seed: int = 0,
    boxes: ArrayLike | None = None,
    blend: Blend = "linear",
    device: str | None = None,
) -> Rendered:
    """Render weather on an image. The result depends on the arguments alone, and they are left unchanged.

    Args:
        image: H x W x 3 sRGB, as uint8 or as floats in 0..1.
        effects: One effect or several. They apply in the order of physics, whatever order they are given in.
        depth: Of the image's size, or of its shape at another size.
        camera: The lens and its pose; by default a level camera with a 65 degree view.
        seed: Places the drops, the flakes, the patches and the noise.
        boxes: N x 4 (x, y, width, height) in pixels: objects that snow and water on the ground must not cover.
        blend: ``linear`` light, or the ``srgb`` codes that most papers blend.
        device: A torch device to render on. By default the Numba kernels run on the CPU.

    Examples:
        >>> import advsynth
        >>> far = advsynth.Depth.from_metres(np.full((4, 4), np.inf))
        >>> render(np.zeros((4, 4, 3), np.uint8), advsynth.Haze(beta=0.045, airlight=0.8), far).image[0, 0].tolist()
        [204, 204, 204]
    """
    given = np.asarray(image)
    pixels = _checked(given)
    height, width = pixels.shape[:2]
    plan = make_plan(effects, camera or _DEFAULT_CAMERA, width, height, seed, boxes, blend)
    frame = CpuFrame(pixels, _fitted(depth, width, height), plan, blend == "linear")
    if not any(plan.stages):
        return Rendered(given.copy(), frame)
    if device is None:
        result = frame.render(kernels.FINISHED, pixels.dtype)
    else:
        from advsynth.rendering.batch import render_on_device

        result = render_on_device(pixels, frame.inverse, plan, frame.linear, device)
    return Rendered(result.astype(given.dtype, copy=False), frame)


def warm_up() -> None:
    """Compile the kernels, or load them from disk. Call it before starting workers, so that each does not."""
    for dtype in (np.float16, np.float32):
        render(np.zeros((8, 8, 3), dtype=np.uint8), Rain(), Depth(np.zeros((8, 8), dtype=dtype)))


def check_depth_shape(columns: int, rows: int, width: int, height: int) -> None:
    """Refuse a map that cannot be the image's at another size. Rounding, to pixels or a model's patches, is allowed."""
    if abs(rows * width - columns * height) > 0.05 * rows * width + max(width, height):
        raise InputError(f"the depth map is {columns}x{rows}, which is not the shape of the {width}x{height} image")


def _checked(image: NDArray) -> NDArray:
    if image.ndim != 3 or image.shape[2] != 3 or image.size == 0:
        raise InputError(f"an image must be H x W x 3 (RGB), not of shape {image.shape}")
    if max(image.shape) > WIDEST_PX:
        raise InputError(f"an image's side can be at most {WIDEST_PX} px, not {max(image.shape)}")
    if image.dtype == np.uint8:
        return np.ascontiguousarray(image)
    if image.dtype.kind != "f":
        raise InputError(f"an image must be uint8 or floating point, not {image.dtype}")
    low, high = image.min(), image.max()
    if not (low >= -1e-3 and high <= 1 + 1e-3):
        raise InputError(f"a float image must lie in 0..1, but this one spans {low:g}..{high:g}")
    return np.ascontiguousarray(image, dtype=np.float32)


def _fitted(depth: Depth, width: int, height: int) -> NDArray:
    if not isinstance(depth, Depth):
        raise InputError(f"depth must be an advsynth.Depth, such as Depth.from_metres(z), not {type(depth).__name__}")
    rows, columns = depth.shape
    if (rows, columns) == (height, width):
        return np.ascontiguousarray(depth.inverse, np.float16 if depth.inverse.dtype == np.float16 else np.float32)
    check_depth_shape(columns, rows, width, height)
    return cv2.resize(np.asarray(depth.inverse, dtype=np.float32), (width, height), interpolation=cv2.INTER_LINEAR)
