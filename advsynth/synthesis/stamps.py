"""Knowing that a file still has a hash, without reading it again.

A stamp says that a file with this inode, size and these times had this hash. Stamps differ between machines, so they
live in the cache and not in the output. Without them a resumed run is slower and no less exact.
"""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from advsynth.depth.cache import cache_folder
from advsynth.files import file_hash


def stamp(status: os.stat_result, sha256: str) -> str:
    """The stamp of a file whose `status` was taken before it was read, or after it was written."""
    facts = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {sha256}"
    return hashlib.blake2b(facts.encode(), digest_size=12).hexdigest()


class Stamps:
    """The stamps of one output folder's files and of their sources."""

    def __init__(self, out: Path, cache_dir: Path | None = None) -> None:
        name = hashlib.sha256(os.fsencode(out.resolve())).hexdigest()[:32]
        self._path = cache_folder(cache_dir).with_name("stamps") / name
        self._known: set[str] = set()
        with suppress(OSError, ValueError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._known.update(self._path.read_text().split())

    def holds(self, path: str | Path, sha256: str) -> bool:
        """Whether the file is there and has this hash. Making a Path for each of many files costs more than this."""
        try:
            seen = stamp(os.stat(path), sha256)  # noqa: PTH116
        except OSError:
            return False
        if seen not in self._known:
            if file_hash(Path(path)) != sha256:
                return False
            self._known.add(seen)
            self.add([seen])
        return True

    def hash_of(self, path: Path) -> str | None:
        """The hash of a file that was just written, which the next run then need not read."""
        status, sha256 = path.stat(), file_hash(path)
        self.add([stamp(status, sha256)] if sha256 else [])
        return sha256

    def add(self, stamps: Iterable[str]) -> None:
        """Keep stamps for later runs."""
        with suppress(OSError), self._path.open("ab", buffering=0) as file:
            file.write(f" {' '.join(stamps)}".encode())

    def forget(self) -> None:
        """Make the next run hash every file."""
        self._known.clear()
        with suppress(OSError):
            self._path.unlink()
