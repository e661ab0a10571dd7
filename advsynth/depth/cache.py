"""Depth maps on disk, named by a hash of everything that made them.

An entry is one line of JSON and then the map as raw float16, so a hit is one read with nothing to decode. Entries
appear whole or not at all, and processes that race write the same bytes, so there are no locks.
"""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs
from numpy.typing import NDArray

from advsynth.errors import InputError, OutputError
from advsynth.files import write_whole

FORMAT_VERSION = 1

_LONGEST_HEADER = 4096


class CacheEntry(NamedTuple):
    """A cached map and the plain values stored with it."""

    values: NDArray[np.float16]
    notes: dict[str, Any]


def cache_folder(chosen: Path | None = None) -> Path:
    """Where depth is cached: under `chosen`, else ``$ADVSYNTH_CACHE``, else the user's cache folder."""
    root = chosen or os.environ.get("ADVSYNTH_CACHE") or platformdirs.user_cache_dir("advsynth", appauthor=False)
    return Path(root).expanduser().absolute() / "depth"


def make_key(*parts: object) -> str:
    """A name for the result of these plain values."""
    return hashlib.sha256(json.dumps([FORMAT_VERSION, *parts], sort_keys=True).encode()).hexdigest()[:40]


@dataclass(frozen=True, slots=True)
class DepthCache:
    """A folder of maps, shared by every dataset and process."""

    folder: Path

    def read(self, key: str) -> CacheEntry | None:
        """The entry, or None if it is missing or damaged."""
        try:
            # Read, not memory-mapped: a map would hold a file open for as long as the caller keeps the array.
            with self._path(key).open("rb") as file:
                header = json.loads(file.readline(_LONGEST_HEADER))
                version = header["format_version"]
                values = np.fromfile(file, np.dtype("<f2"))
            if version == FORMAT_VERSION:
                whole = _checksum(values, header["shape"], header["notes"]) == header["checksum"]
                return CacheEntry(values.reshape(header["shape"]), header["notes"]) if whole else None
            newer = version > FORMAT_VERSION
        except (OSError, ValueError, KeyError, TypeError):
            return None
        if newer:
            raise InputError(f"the depth cache {self.folder} was written by a newer advsynth; upgrade, or delete it")
        return None

    def write(self, key: str, values: NDArray[np.floating], notes: dict[str, Any]) -> CacheEntry:
        """Store a map, and return exactly what `read` will."""
        half = np.ascontiguousarray(values, "<f2")
        checksum = _checksum(half.ravel(), list(half.shape), notes)
        header = {"format_version": FORMAT_VERSION, "shape": half.shape, "notes": notes, "checksum": checksum}
        try:
            write_whole(self._path(key), b"\n".join([json.dumps(header).encode(), half.data]))
        except OSError as error:
            raise OutputError(
                f"cannot write the depth cache {self.folder} ({error.strerror}); "
                "set ADVSYNTH_CACHE to a writable folder with room"
            ) from error
        return CacheEntry(half, notes)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key[:2]}/{key}.depth"


def _checksum(flat: NDArray[np.float16], shape: list[int], notes: dict[str, Any]) -> str:
    """Catches a cut, zeroed or flipped stretch. A plain sum, because a hash of the map costs more than reading it."""
    whole = flat.size // 4 * 4
    return make_key(int(flat[:whole].view("<u8").sum()), flat[whole:].tobytes().hex(), flat.size, shape, notes)[:16]
