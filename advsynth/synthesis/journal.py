"""The record of finished images, from which a run resumes and its label files are written.

One line an image: a checksum, a small head and the COCO records, with tabs between them. A line is added only
after the image's files are in place, and a line that is cut or damaged is as good as absent.
"""

import json
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from advsynth.files import atomic

# A COCO image and its annotations, still without ids.
Row = tuple[dict[str, Any], list[dict[str, Any]]]

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_first_value = json.JSONDecoder().raw_decode


class Head(NamedTuple):
    """What an image's output was made from, and what it is.

    Attributes:
        key: Digest of its labels and of its part of the plan.
        inputs: For the image and any mosaic partners, the hash of the file and then that of its depth map.
        files: Hash by path in the output folder.
    """

    source: str
    key: str
    inputs: dict[str, list[str]]
    files: dict[str, str]


def journal_line(head: Head, rows: list[Row]) -> bytes:
    """The line for one image."""
    text = "\t".join(map(_to_json, (head, rows))).encode()
    return b"%08x\t%b\n" % (zlib.crc32(text), text)


class Journal:
    """An append-only file, of which only each line's position is held in memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offsets: dict[str, int] = {}

    def __contains__(self, source: str) -> bool:
        return source in self._offsets

    def scan(self) -> None:
        """Find the last whole line of each image in the file."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            offset = 0
            for line in file:
                if line.endswith(b"\n") and line[:8] == b"%08x" % zlib.crc32(line[9:-1]):
                    self._offsets[_first_value(_head_text(line), 1)[0]] = offset
                offset += len(line)

    def heads(self) -> Iterator[Head]:
        """The head of every entry."""
        return map(_head, self._lines(list(self._offsets)) if self._offsets else ())

    def __len__(self) -> int:
        return len(self._offsets)

    def discard(self, source: str) -> None:
        """Treat an image as not done."""
        del self._offsets[source]

    def append(self, source: str, line: bytes) -> None:
        """Add a line. The empty line before it parts it from one that a full disk cut short."""
        with self.path.open("ab") as file:
            offset = file.tell() + 1
            file.write(b"\n" + line)
        self._offsets[source] = offset

    def read(self, sources: Iterable[str]) -> Iterator[tuple[Head, list[Row]]]:
        """The entries of these images, in their order."""
        for line in self._lines(sources):
            yield _head(line), json.loads(line.split(b"\t")[2])

    def compact(self, sources: list[str]) -> None:
        """Keep only these, in this order, so that the file does not tell in which order the work was done."""
        offsets = {}
        with atomic(self.path) as scratch, scratch.open("wb") as file:
            for source, line in zip(sources, self._lines(sources), strict=True):
                offsets[source] = file.tell()
                file.write(line)
        self._offsets = offsets

    def _lines(self, sources: Iterable[str]) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            for source in sources:
                file.seek(self._offsets[source])
                yield file.readline()


def _head(line: bytes) -> Head:
    return Head(*_first_value(_head_text(line))[0])


def _head_text(line: bytes) -> str:
    return line[9 : line.index(b"\t", 9)].decode()
