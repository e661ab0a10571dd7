"""The CPU back end: one image, through the Numba kernels and OpenCV's filters."""

from collections.abc import Callable
from functools import cached_property, lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from advsynth.rendering.arithmetic import Colour, Value
from advsynth.rendering.backends import numba_kernels
from advsynth.rendering.fields import (
    NOISE_CELLS,
    SPRITE_CELLS,
    Grid,
    SceneFields,
    compute_fields,
    grid_taps,
    noise_texture,
)
from advsynth.rendering.params import Passes, RenderParams, Scalars, normal_starts, normals
from advsynth.weather.particles import Marks

Plane = NDArray[np.float32]

_NO_PLANE = np.empty((0, 0), dtype=np.float32)
_NO_SPRITES = np.empty((0, SPRITE_CELLS, SPRITE_CELLS, 4), dtype=np.float32)
_NO_NOISE = np.empty(0, dtype=np.float32), np.empty((0, 0), dtype=np.int64)


class NumbaBackend:
    """One image and its parameters. `image` is uint8 or float32; `inverse`, of its size, is float16 or float32."""

    def __init__(self, image: NDArray, inverse: NDArray, params: RenderParams, linear: bool) -> None:
        self.image, self.inverse, self.params, self.linear = image, inverse, params, linear
        self.height, self.width = inverse.shape

    @cached_property
    def scene(self) -> SceneFields:
        """The estimates and the fields."""
        scalars, passes = self.params.scalars, self.params.passes
        if not scalars.air_estimated and sum(passes) == passes.veil:
            return SceneFields(_singles(scalars))  # Even haze of a given colour needs no look at the image.
        return compute_fields(self, _singles(scalars), passes)

    @cached_property
    def marks(self) -> Plane:
        """The summed opacity of the particles, or an empty array if there are none."""
        if not self.params.passes.marks:
            return _NO_PLANE
        # As signed integers, so that a depth of -0.0 is far away too.
        bits = f"i{self.inverse.itemsize}"
        marks = Marks(*self.params.marks)
        nearness = marks.inverse_depth.astype(self.inverse.dtype).view(bits)
        # From the top down, so that neighbours find their rows still in the cache.
        order = np.argsort((marks.y * (64 / self.height) + 64).astype(np.uint8), kind="stable")
        return numba_kernels.splat(self.params.marks, order, _read_only(self.inverse.view(bits)), nearness)

    @cached_property
    def sprites(self) -> Plane:
        """N x cells x cells x 4: each lens drop."""
        if not self.params.passes.lens:
            return _NO_SPRITES
        return np.stack(self.scene.sprites, axis=-1).reshape(-1, SPRITE_CELLS, SPRITE_CELLS, 4)

    def render(self, stop: int, dtype: np.dtype) -> NDArray:
        """The image as far as one of the kernel's stops."""
        out = np.empty(self.inverse.shape if stop == numba_kernels.TRANSMISSION else self.image.shape, dtype=dtype)
        passes = self.params.passes
        noise = (normals(), normal_starts(self.params.seed, self.height)) if passes.night else _NO_NOISE
        marks = self.marks if stop >= numba_kernels.BEFORE_LENS else _NO_PLANE
        tables = (marks, self.params.drops, self.sprites, *noise)
        _shade(self.image, self.inverse, out, self.scene, passes, tables, self.linear, stop)
        return out

    def grid(self, cells: int) -> Grid:
        columns, rows, u, v = _layout(self.width, self.height, cells)
        planes = numba_kernels.shrink(_rows(self.image), _rows(self.inverse), self.width, columns, rows, self.linear)
        return Grid((planes[0], planes[1], planes[2]), planes[3], u, v)

    def places(self, cells: int) -> tuple[Value, Value]:
        return _layout(self.width, self.height, cells)[2:]

    def shade(self, grid: Grid, scene: SceneFields, passes: Passes) -> Colour:
        image = cv2.merge(grid.colour)
        out = np.empty_like(image)
        tables = (_NO_PLANE, self.params.drops, _NO_SPRITES, *_NO_NOISE)
        passes = passes._replace(marks=False)
        _shade(image, grid.inverse, out, scene, passes, tables, False, numba_kernels.BEFORE_LENS)
        red, green, blue = cv2.split(out)
        return red, green, blue

    def filter(self, plane: Plane, across: Plane, down: Plane) -> Value:
        return cv2.sepFilter2D(plane, -1, across, down, borderType=cv2.BORDER_REPLICATE)

    def sample(self, plane: Plane, u: Plane, v: Plane) -> Value:
        rows, columns = plane.shape
        return _remap(plane, u * columns - 0.5, v * rows - 0.5)

    def noise(self, u: Plane, v: Plane) -> Value:
        wrapped = (w - NOISE_CELLS * np.floor(w * (1 / NOISE_CELLS)) for w in (u, v))
        return _remap(noise_texture(), *wrapped)

    def mean(self, plane: Plane) -> Value:
        return plane.sum() / np.float32(plane.size)

    def positive_quantile(self, plane: Plane, q: float) -> Value:
        values = np.sort(plane[plane > 0])
        return values[int(q * (len(values) - 1))] if len(values) else np.float32(1)

    def running_max(self, plane: Plane) -> Value:
        return np.maximum.accumulate(plane, axis=0)

    def in_boxes(self, plane: Plane, weigh: Callable[[Value], Value]) -> tuple[Value, Value]:
        rows, columns = (
            _touched(self.params.boxes[:, axis::2], size) for axis, size in zip((1, 0), plane.shape, strict=True)
        )
        means = ((rows @ plane) * columns).sum(axis=1) / (rows.sum(axis=1) * columns.sum(axis=1) + 1e-6)
        return np.minimum(rows.T @ columns, 1), np.minimum((rows.T * weigh(means)) @ columns, 1)

    def drops(self) -> tuple[tuple[Value, ...], Value, Value]:
        place = (np.arange(SPRITE_CELLS, dtype=np.float32) + 0.5) * (2 / SPRITE_CELLS) - 1
        columns = tuple(self.params.drops.T[:, :, None])
        return columns, np.tile(place, SPRITE_CELLS), np.repeat(place, SPRITE_CELLS)


def _shade(
    image: NDArray,
    inverse: NDArray,
    out: NDArray,
    scene: SceneFields,
    passes: Passes,
    tables: tuple[NDArray, ...],
    linear: bool,
    stop: int,
) -> None:
    width = inverse.shape[1]
    # The kernel interpolates fields down the image; widening them first is cheap, as they have few rows.
    fields = np.empty((sum(map(len, scene.planes.values())), width), dtype=np.float32)
    index, first = np.empty((len(scene.planes), 3), dtype=np.int64), 0
    for k, (number, plane) in enumerate(scene.planes.items()):
        cv2.resize(plane, (width, len(plane)), dst=fields[first : first + len(plane)])
        index[k] = number, first, len(plane)
        first += len(plane)
    target = out.reshape(len(out), -1).view(np.uint8)
    rows = _rows(image), _rows(inverse), target
    numbers, switches = np.array(scene.scalars, dtype=np.float32), np.array(passes, dtype=bool)
    numba_kernels.shade(*rows, width, numbers, switches, fields, index, *tables, linear, stop)


def _touched(spans: Plane, cells: int) -> Plane:
    """N x `cells`: 1 in the cells within one of each span, which is normalised."""
    cell = np.arange(cells, dtype=np.float32)
    return ((cell + 2 > spans[:, :1] * cells) & (cell - 1 < spans[:, 1:] * cells)).astype(np.float32)


def _singles(scalars: Scalars) -> Scalars:
    return Scalars(*np.array(scalars, dtype=np.float32))


def _read_only(array: NDArray) -> NDArray:
    """Numba compiles anew for a read-only array, so give it one always."""
    view = array.view()
    view.flags.writeable = False
    return view


def _rows(array: NDArray) -> NDArray[np.uint8]:
    return _read_only(array.reshape(len(array), -1).view(np.uint8))


def _remap(plane: Plane, x: Plane, y: Plane) -> Value:
    if x.shape != y.shape:
        x, y = x + np.zeros_like(y), y + np.zeros_like(x)
    return cv2.remap(plane, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


@lru_cache(maxsize=32)
def _layout(width: int, height: int, cells: int) -> tuple[NDArray, NDArray, Plane, Plane]:
    columns, rows = grid_taps(width, height, cells)
    centres = ((np.arange(len(taps) // 2, dtype=np.float32) + 0.5) / (len(taps) // 2) for taps in (columns, rows))
    u, v = centres
    return columns, rows, u[None, :], v[:, None]
