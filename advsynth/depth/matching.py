"""Which file in a folder of depth maps belongs to which photograph."""

import functools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from advsynth.datasets.records import ImageRecord
from advsynth.depth.mapfiles import SUFFIXES
from advsynth.errors import InputError

# What may follow the photograph's stem in the name of its map.
_TAGS = ("", "_depth", "-depth", ".depth", "_disp", "_disparity")
_IMAGE_FOLDERS = {"images", "image", "imgs", "img", "rgb", "jpegimages"}


@dataclass(frozen=True, slots=True)
class MapNames:
    """The naming in one folder of maps. It holds no list of files, so it is cheap to send to a worker.

    Attributes:
        endings: Each tag and suffix in use, best first.
    """

    folder: Path
    endings: tuple[str, ...]

    def find(self, record: ImageRecord) -> Path | None:
        """The map whose path agrees best with the photograph's."""
        for stem in _stems(record):
            for ending in self.endings:
                # Most names miss, and `access` says so without the cost of a Path or an exception.
                path = f"{self.folder}/{stem}{ending}"
                if os.access(path, os.F_OK) and os.path.isfile(path):  # noqa: PTH113
                    return Path(path)
        return None


def scan(folder: Path) -> MapNames:
    """See how the files under `folder` are named."""
    ranks: dict[str, tuple[int, int]] = {}
    for name in _file_names(folder):
        stem, dot, extension = name.rpartition(".")
        if (suffix := dot + extension).lower() in SUFFIXES and not name.startswith("."):
            for rank, tag in enumerate(_TAGS):
                if stem.endswith(tag):
                    ranks[tag + suffix] = SUFFIXES.index(suffix.lower()), rank
    return MapNames(folder, tuple(sorted(ranks, key=lambda ending: (ranks[ending], ending))))


def match(names: MapNames, records: Iterable[ImageRecord]) -> list[Path]:
    """The maps of those photographs that have one. No map may serve two different files."""
    owners: dict[Path, ImageRecord] = {}
    for record in records:
        path = names.find(record)
        if path is not None and (first := owners.setdefault(path, record)).path != record.path:
            raise InputError(
                f"the depth map {path} could belong to {first.source} or to {record.source}; name each map after "
                f"its image's whole path, as in {names.folder / record.source}{path.suffix}"
            )
    return list(owners)


def source_parts(record: ImageRecord) -> list[str]:
    """The folders and the file name of the record's source, less any that would lead out of a folder of maps."""
    return [part for part in record.source.split("/") if part not in ("", "..")]


def _stems(record: ImageRecord) -> Iterator[str]:
    """Names that the record's map may have, without an ending, the most specific first."""
    *folders, name = source_parts(record)
    # With no folders, one image or one of a dataset's folders was given as the source.
    for tail in _tails(*folders) if folders else ("", f"{record.path.parent.name}/"):
        yield tail + name
        yield tail + name.rpartition(".")[0]


@functools.lru_cache(maxsize=4096)
def _tails(*folders: str) -> tuple[str, ...]:
    plain = tuple(folder for folder in folders if folder.lower() not in _IMAGE_FOLDERS)
    tails = [parts[start:] for parts in (folders, plain) for start in range(len(parts) + 1)]
    tails.sort(key=len, reverse=True)
    return tuple(dict.fromkeys("".join(f"{folder}/" for folder in tail) for tail in tails))


def _file_names(folder: Path) -> Iterator[str]:
    seen = set()
    for here, below, names in os.walk(folder, followlinks=True):
        real = Path(here).resolve()
        if real in seen:
            below.clear()
        else:
            seen.add(real)
            yield from names
