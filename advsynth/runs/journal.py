"""The record of a run's finished source images, from which it resumes.

One line an image: a checksum, a `JournalEntry` and the command's own result, with tabs between them. A line is added
only after the image's files are in place, and a line that is cut or damaged counts as absent.
"""

import json
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from advsynth.files import atomic

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_first_value = json.JSONDecoder().raw_decode


class JournalEntry(NamedTuple):
    """What was made of one source image, and from what.

    Attributes:
        key: A digest of whatever else the result depends on, such as the image's labels.
        inputs: For each source image that was read, the hash of its file and then those of its other files.
        files: The hash of each file that was written, by its name in the output directory.
    """

    source: str
    key: str
    inputs: dict[str, list[str]]
    files: dict[str, str]

    def line(self, result: Any) -> bytes:
        """The journal's line for this entry and a result in plain values. Workers make it, which spares the parent."""
        text = "\t".join(map(_to_json, (self, result))).encode()
        return b"%08x\t%b\n" % (zlib.crc32(text), text)


class Journal:
    """An append-only file, of which only each line's position is held in memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offsets: dict[str, int] = {}

    def __contains__(self, source: str) -> bool:
        return source in self._offsets

    def __len__(self) -> int:
        return len(self._offsets)

    def scan(self) -> None:
        """Find the last whole line of each image."""
        self._offsets = {_first_value(_entry_text(line), 1)[0]: offset for offset, line in self._whole_lines()}

    def entries(self) -> Iterator[JournalEntry]:
        """The entry of every finished image."""
        return map(_entry, self._lines(list(self._offsets)) if self._offsets else ())

    def history(self) -> Iterator[JournalEntry]:
        """Every entry in the file, with those that were discarded or superseded."""
        return (_entry(line) for _, line in self._whole_lines())

    def read(self, sources: Iterable[str]) -> Iterator[tuple[JournalEntry, Any]]:
        """The entry and the result of each of these images."""
        for line in self._lines(sources):
            yield _entry(line), json.loads(line.split(b"\t")[2])

    def discard(self, source: str) -> None:
        """Treat an image as not done."""
        del self._offsets[source]

    def append(self, source: str, line: bytes) -> None:
        """Add a line. The empty line before it parts it from one that a full disk cut short."""
        with self.path.open("ab") as file:
            offset = file.tell() + 1
            file.write(b"\n" + line)
        self._offsets[source] = offset

    def compact(self) -> None:
        """Keep one line for each finished image, sorted, so that the file does not depend on the order of the work."""
        if not self.path.exists():
            return
        offsets, sources = {}, sorted(self._offsets)
        with atomic(self.path) as scratch, scratch.open("wb") as file:
            for source, line in zip(sources, self._lines(sources), strict=True):
                offsets[source] = file.tell()
                file.write(line)
        self._offsets = offsets

    def _whole_lines(self) -> Iterator[tuple[int, bytes]]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            offset = 0
            for line in file:
                if line.endswith(b"\n") and line[:8] == b"%08x" % zlib.crc32(line[9:-1]):
                    yield offset, line
                offset += len(line)

    def _lines(self, sources: Iterable[str]) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            for source in sources:
                file.seek(self._offsets[source])
                yield file.readline()


def _entry(line: bytes) -> JournalEntry:
    return JournalEntry(*_first_value(_entry_text(line))[0])


def _entry_text(line: bytes) -> str:
    return line[9 : line.index(b"\t", 9)].decode()
