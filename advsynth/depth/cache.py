"""Depth maps and model predictions on disk, named by a hash of everything that made them, under a size limit.

An entry is one line of JSON and then the map as raw float16, so a hit is one read with nothing to decode. Entries
appear whole or not at all, and processes that race write the same bytes, so reading takes no lock. Beside them lie:

- ``usage``: a running total of their bytes, so that a write need not scan the folder;
- ``reserved/``: for each run in progress, the predictions that it needs, and a lock that ends with its process.
"""

import hashlib
import json
import os
import re
import time
import uuid
from bisect import bisect
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from filelock import BaseFileLock, FileLock
from numpy.typing import NDArray

from advsynth.checks import number
from advsynth.errors import InputError, OutputError
from advsynth.files import cache_root, write_whole

FORMAT_VERSION = 1
LIMIT_VARIABLE = "ADVSYNTH_CACHE_GB"
DEFAULT_LIMIT_GB = 100.0
MAX_LIMIT_GB = 1e9

# Eviction goes down to this fraction of the limit, so that scans are rare.
_KEPT_FRACTION = 0.9
# Finished maps are cheap and go first, but this fraction is theirs, or old predictions would leave them no room.
_MAPS_FRACTION = 0.25
# An entry's modification time is its last use, to within this.
_TOUCH_AFTER_S = 60
_LOCK_WAIT_S = 60
_LONGEST_HEADER = 4096
_UNREADABLE = (OSError, ValueError, KeyError, TypeError)


class CacheEntry(NamedTuple):
    """A cached map and the plain values stored with it."""

    values: NDArray[np.float16]
    notes: dict[str, Any]


def make_key(*parts: object) -> str:
    """A name for the result of these plain values."""
    return hashlib.sha256(json.dumps([FORMAT_VERSION, *parts], sort_keys=True).encode()).hexdigest()[:40]


class DepthCache:
    """The folder of entries. `root` and `limit_gb` replace ``$ADVSYNTH_CACHE`` and ``$ADVSYNTH_CACHE_GB``."""

    def __init__(self, root: Path | None = None, limit_gb: float | None = None) -> None:
        self.folder = cache_root(root) / "depth"
        self.limit_gb = _default_limit_gb() if limit_gb is None else limit_gb
        self.limit_bytes = round(self.limit_gb * 1e9)
        self._reserved: set[str] = set()
        self._reserved_bytes = self._checked_bytes = 0
        self._reservation: BaseFileLock | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy reserves nothing: the reservation stays with the process that made it."""
        return DepthCache, (self.folder.parent, self.limit_gb)

    def read(self, key: str) -> CacheEntry | None:
        """The entry, or None if it is missing or damaged."""
        path, newer = self._path(key), False
        # Read, not memory-mapped: a map would hold a file open for as long as the caller keeps the array.
        with suppress(*_UNREADABLE), path.open("rb") as file:
            header = json.loads(file.readline(_LONGEST_HEADER))
            newer = header["format_version"] > FORMAT_VERSION
            values = np.fromfile(file, np.dtype("<f2"))
            if not newer and _checksum(values, header["shape"], header["notes"]) == header["checksum"]:
                if time.time() - os.fstat(file.fileno()).st_mtime > _TOUCH_AFTER_S:
                    with suppress(OSError):  # A read-only cache still serves.
                        os.utime(path)
                return CacheEntry(values.reshape(header["shape"]), header["notes"])
        if newer:
            raise InputError(f"the depth cache {self.folder} was written by a newer advsynth; upgrade, or delete it")
        return None

    def write(self, key: str, values: NDArray[np.floating], notes: dict[str, Any]) -> CacheEntry:
        """Store a map, evict others if the cache is then too large, and return exactly what `read` will."""
        half = np.ascontiguousarray(values, "<f2")
        checksum = _checksum(half.ravel(), list(half.shape), notes)
        header = {"format_version": FORMAT_VERSION, "shape": half.shape, "notes": notes, "checksum": checksum}
        data = b"\n".join([json.dumps(header).encode(), half.data])
        try:
            write_whole(self._path(key), data)
            with self._locked():
                self._count(len(data))
        except OSError as error:
            raise OutputError(
                f"cannot write the depth cache {self.folder} ({error.strerror}); set ADVSYNTH_CACHE to a writable "
                f"folder with room, or {LIMIT_VARIABLE} to less than the disk holds"
            ) from error
        return CacheEntry(half, notes)

    def check_fits(self, prediction_bytes: int, other_runs_bytes: int = 0) -> None:
        """Raise `InputError` if predictions of this size cannot all stay in the cache."""
        needed = (prediction_bytes + other_runs_bytes) / _KEPT_FRACTION
        if needed > self.limit_bytes:
            others = " and those of other runs in progress" if other_runs_bytes else ""
            raise InputError(
                f"the depth model's predictions for these images{others} need a cache of {1.01 * needed / 1e9:.3g} GB, "
                f"and its limit is {self.limit_gb:g} GB; raise {LIMIT_VARIABLE} (in Python, DepthSettings.cache_gb)"
            )

    def reserve(self, sizes: Mapping[str, int]) -> None:
        """Keep every process from evicting these keys, written or not, for as long as this object lives.

        `sizes` has the expected bytes of each. Raises `InputError` if they do not fit beside what is reserved already.
        """
        new = {key: size for key, size in sizes.items() if key not in self._reserved}
        if not new:
            return
        total = self._reserved_bytes + sum(new.values())
        self.check_fits(total)
        # Nothing is evicted from a cache that cannot be written.
        with suppress(OSError), self._locked():
            # A cluster's worker reserves one image at a time, which must not read every reservation each time.
            if not self._checked_bytes or total > self._checked_bytes + self.limit_bytes / 100:
                others = self._live_reservations()
                self.check_fits(total, sum(others[key] for key in others.keys() - self._reserved - new.keys()))
                self._checked_bytes = total
            if self._reservation is None:
                (self.folder / "reserved").mkdir(exist_ok=True)
                self._reservation = FileLock(self.folder / f"reserved/{uuid.uuid4().hex}.lock", thread_local=False)
                self._reservation.acquire()
            with Path(self._reservation.lock_file).with_suffix(".keys").open("a") as file:
                file.writelines(f"{key} {size}\n" for key, size in new.items())
        self._reserved.update(new)
        self._reserved_bytes = total

    def _path(self, key: str) -> Path:
        return self.folder / f"{key[:2]}/{key}.depth"

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Guards the total and the reservations. If the lock cannot be had, an inexact total beats a stopped run."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            with suppress(OSError, NotImplementedError):
                stack.enter_context(FileLock(self.folder / "lock").acquire(_LOCK_WAIT_S, poll_interval=0.002))
            yield

    def _count(self, written_bytes: int) -> None:
        """Add to the running total. The folder is scanned only if that passes the limit, or is not known."""
        usage = self.folder / "usage"
        try:
            total, unevictable = map(int, usage.read_bytes().partition(b"\n")[0].split())
            total += written_bytes
        except (OSError, ValueError):
            total, unevictable = sum(self._scan().values()), 0
        # A process with a higher limit may have reserved more than this one's, and a scan would then free nothing.
        if total > max(self.limit_bytes, unevictable + (1 - _KEPT_FRACTION) * self.limit_bytes):
            total = self._evict()
            unevictable = total if total > self.limit_bytes else 0
        # In place: replacing or truncating a file makes some file systems flush it, while others wait for the lock.
        with usage.open("r+b" if usage.exists() else "wb") as file:
            file.write(b"%20d %20d\n" % (total, unevictable))

    def _scan(self) -> dict[Path, int]:
        """The size of each entry, the most recently used first."""
        stats = {}
        for path in self.folder.glob(f"??/{'[0-9a-f]' * 40}.depth"):
            with suppress(OSError):
                stats[path] = path.lstat()
        return {path: stats[path].st_size for path in sorted(stats, key=lambda path: -stats[path].st_mtime_ns)}

    def _evict(self) -> int:
        """Delete entries, least recently used first, down to `_KEPT_FRACTION` of the limit. Returns the bytes left."""
        sizes, reserved = self._scan(), self._live_reservations()
        kinds = {path: _kind(path) for path in sizes if path.stem not in reserved}
        maps, predictions = ([path for path in kinds if kinds[path] == kind] for kind in ("map", "prediction"))
        spared = bisect(list(accumulate(sizes[path] for path in maps)), _MAPS_FRACTION * self.limit_bytes)
        total = sum(sizes.values())
        for path in reversed(maps[:spared] + predictions + maps[spared:]):
            if total <= _KEPT_FRACTION * self.limit_bytes:
                break
            with suppress(OSError):
                path.unlink()
                total -= sizes[path]
        return total

    def _live_reservations(self) -> dict[str, int]:
        """The keys and sizes that running processes have reserved. The lists of ended ones are deleted."""
        reserved: dict[str, int] = {}
        for path in self.folder.glob(f"reserved/{'[0-9a-f]' * 32}.keys"):
            try:
                FileLock(path.with_suffix(".lock")).acquire(blocking=False).lock.release()
                path.unlink()
                path.with_suffix(".lock").unlink(missing_ok=True)
            except OSError:  # Mostly filelock's Timeout: its owner lives.
                with suppress(OSError):
                    reserved |= {key: int(size) for key, size in re.findall(r"(\w+) (\d+)\n", path.read_text())}
        return reserved


def _default_limit_gb() -> float:
    text = os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT_GB
    try:
        return number(LIMIT_VARIABLE, float(text), 0, MAX_LIMIT_GB)
    except ValueError:
        raise InputError(f"{LIMIT_VARIABLE} must be a number of gigabytes, such as 20, not {text!r}") from None


def _kind(path: Path) -> Literal["map", "prediction", "revision"]:
    """What an entry holds. A hub id's revision is never evicted: its predictions could not be found offline."""
    with suppress(*_UNREADABLE), path.open("rb") as file:
        header = json.loads(file.readline(_LONGEST_HEADER))
        return "revision" if header["shape"] == [0] else "map" if header["notes"] else "prediction"
    return "map"


def _checksum(flat: NDArray[np.float16], shape: list[int], notes: dict[str, Any]) -> str:
    """Catches a cut, zeroed or flipped stretch. A plain sum, because a hash of the map costs more than reading it."""
    whole = flat.size // 4 * 4
    return make_key(int(flat[:whole].view("<u8").sum()), flat[whole:].tobytes().hex(), flat.size, shape, notes)[:16]
