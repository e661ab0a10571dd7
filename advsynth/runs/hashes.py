"""Knowing a file's hash without reading it again.

A stamp says that a file with this inode, size and these times had this hash. Stamps differ between machines, so they
live in the cache and not in the output. Without them a resumed run is slower and no less exact.
"""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from advsynth.files import cache_root, file_hash


class HashCache:
    """The stamps of one output's files and of their sources. Any process may add to it."""

    def __init__(self, output: Path) -> None:
        self._path = cache_root() / "stamps" / hashlib.sha256(os.fsencode(output.resolve())).hexdigest()[:32]
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)

    def hash_of(self, path: str | Path, *likely: str) -> str | None:
        """The file's SHA-256, or None if it cannot be read. It is not read if it is stamped with a `likely` one."""
        try:
            status = os.stat(path)  # noqa: PTH116 (making a Path for each of many files costs more than the rest)
        except OSError:
            return None
        for sha256 in likely:
            if self.knows(status, sha256):
                return sha256
        if found := file_hash(Path(path)):
            self._stamps.add(_stamp(status, found))
            self.add([(status, found)])
        return found

    def knows(self, status: os.stat_result, sha256: str) -> bool:
        """Whether a file was stamped with this status and hash."""
        return _stamp(status, sha256) in self._stamps

    def add(self, files: Iterable[tuple[os.stat_result, str]]) -> None:
        """Stamp files, each with a status that was taken before it was read or after it was written."""
        with suppress(OSError), self._path.open("ab", buffering=0) as file:
            file.write("".join(f" {_stamp(*each)}" for each in files).encode())

    def forget(self) -> None:
        """Make the next run hash every file."""
        vars(self).pop("_stamps", None)
        with suppress(OSError):
            self._path.unlink()

    @cached_property
    def _stamps(self) -> set[str]:
        try:
            return set(self._path.read_text().split())
        except (OSError, ValueError):
            return set()


def _stamp(status: os.stat_result, sha256: str) -> str:
    facts = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {sha256}"
    return hashlib.blake2b(facts.encode(), digest_size=12).hexdigest()
