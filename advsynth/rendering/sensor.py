"""Sensor noise that both back ends read alike: each row takes a run, at a seeded place, of one table of normals."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

_STARTS = 1 << 20
WIDEST_PX = 1 << 16


@cache
def normals() -> NDArray[np.float32]:
    """The table."""
    return np.random.default_rng(1).standard_normal(_STARTS + WIDEST_PX, dtype=np.float32)


def normal_starts(seed: int, height: int) -> NDArray[np.int64]:
    """3 x `height`: where each row of each channel starts in the table."""
    return np.random.default_rng([seed, 1 << 20]).integers(_STARTS, size=(3, height))
