"""Depth as inverse metres: sky is 0, nothing is infinite, and resizing is safe."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from advsynth.errors import InputError

ScaleSource = Literal["measured", "camera", "objects", "assumed"]

NEAREST_M = 1e-3


@dataclass(frozen=True, slots=True, eq=False)
class Depth:
    """A depth map along the optical axis, and where it and its metres came from.

    The constructor trusts its values; `from_metres` and `from_inverse` check them. The map may be smaller or
    larger than its image, if it has the same aspect ratio: rendering resizes it.

    Attributes:
        inverse: H x W, float32 or float16, in 1/m. Finite and never negative; 0 is sky.
        source: What made the map, such as ``geometry``, ``files`` or a model's hub id.
        scale_source: Where the metres came from.
    """

    inverse: NDArray[np.floating]
    source: str = "given"
    scale_source: ScaleSource = "measured"

    @classmethod
    def from_metres(cls, z: ArrayLike, *, source: str = "given", scale_source: ScaleSource = "measured") -> Self:
        """Depth from an H x W map in metres, where inf is sky."""
        metres = _as_map(z)
        if not metres.min() > 0:
            raise InputError(
                f"depth must be above 0 m everywhere (inf for sky), but {np.count_nonzero(~(metres > 0))} pixels are "
                "zero, negative or NaN; fill a sparse map first with advsynth.depth.fill_holes"
            )
        inverse = np.maximum(metres, NEAREST_M)
        return cls(np.reciprocal(inverse, out=inverse), source, scale_source)

    @classmethod
    def from_inverse(cls, inverse: ArrayLike, *, source: str = "given", scale_source: ScaleSource = "measured") -> Self:
        """Depth from an H x W map in 1/m, where 0 is sky."""
        values = _as_map(inverse)
        if not (values.min() >= 0 and np.isfinite(values.max())):
            raise InputError("inverse depth must be finite and never negative (0 for sky)")
        return cls(values, source, scale_source)

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width."""
        return self.inverse.shape[0], self.inverse.shape[1]

    @property
    def metres(self) -> NDArray[np.float32]:
        """The map in metres, with inf for sky."""
        with np.errstate(divide="ignore", over="ignore"):
            return np.reciprocal(self.inverse, dtype=np.float32)

    def to_record(self) -> dict[str, str]:
        """Where the map and its metres came from."""
        return {"source": self.source, "scale_source": self.scale_source}


def _as_map(values: ArrayLike) -> NDArray[np.float32]:
    array = np.asarray(values, dtype=np.float32)
    if array.ndim != 2 or array.size == 0:
        raise InputError(f"a depth map must be H x W, not of shape {array.shape}")
    return array
