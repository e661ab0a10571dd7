"""Writing depth out as a folder of maps that ``--depth DIR`` reads back."""

import io
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from advsynth.datasets import Dataset, ImageRecord, Photo, encode_image
from advsynth.datasets.paths import folded, stem_of
from advsynth.depth.arrays import capped, depth_colours, resize
from advsynth.depth.mapfiles import DESCRIPTION_NAME, FORMAT_VERSION, source_parts
from advsynth.depth.maps import ORIGIN_SUFFIX
from advsynth.depth.provider import DepthProvider
from advsynth.runs import JournalEntry, OutputDirectory, claim
from advsynth.scene import Camera, Depth

_PREVIEW_PX = 960
# One scale for every image, so that previews can be compared.
_PREVIEW_RANGE_M = (2.0, 500.0)


@dataclass(frozen=True, slots=True)
class DepthExport:
    """An output folder that is ready for maps. Picklable.

    Attributes:
        repeated_stems: Those that several images have, whose maps keep the image's extension too.
    """

    directory: OutputDirectory
    provider: DepthProvider
    previews: bool
    repeated_stems: frozenset[str]

    def write(self, record: ImageRecord, photo: Photo, depth: Depth, camera: Camera) -> JournalEntry:
        """Write one map in metres, where its scale came from, and its preview if asked."""
        metres = io.BytesIO()
        np.save(metres, depth.metres)
        origin = json.dumps(depth.to_record() | {"camera": camera.to_record()}) + "\n"
        contents = [origin.encode(), metres.getvalue()]
        if self.previews:
            colours = depth_colours(capped(depth.inverse.astype(np.float32), _PREVIEW_PX), *_PREVIEW_RANGE_M)
            contents.append(encode_image(np.hstack([resize(photo.pixels, colours.shape[1::-1]), colours]), "jpg", 85))
        files = {
            name: self.directory.write(name, data) for name, data in zip(self._names(record), contents, strict=True)
        }
        return JournalEntry(record.source, self.provider.record_key(record), {record.source: [photo.sha256]}, files)

    def resume(self, records: list[ImageRecord]) -> dict[str, Any]:
        """The journalled result of each image whose files are up to date, by source. The others are unjournalled."""
        directory, results = self.directory, {}
        by_source = {record.source: record for record in records if record.source in directory.journal}
        for entry, result in list(directory.journal.read(by_source)) if by_source else ():
            record, (sha256,) = by_source[entry.source], entry.inputs[entry.source]
            if (
                directory.intact(entry.files)
                and entry.files.keys() >= set(self._names(record))
                and entry.key == self.provider.record_key(record)
                and directory.hashes.hash_of(record.path, sha256) == sha256
            ):
                results[entry.source] = result
            else:
                directory.journal.discard(entry.source)
        return results

    def _names(self, record: ImageRecord) -> list[str]:
        stem = _stem(record)
        name = "/".join(source_parts(record)) if folded(stem) in self.repeated_stems else stem
        return [f"{name}{ORIGIN_SUFFIX}", f"{name}.npy"] + [f"previews/{name}.jpg"] * self.previews


@contextmanager
def open_export(
    out: Path, dataset: Dataset, provider: DepthProvider, *, previews: bool = False, overwrite: bool = False
) -> Iterator[DepthExport]:
    """Claim `out` for `fill_cache` to write to. An export of the same dataset with the same settings is resumed."""
    identity = provider.describe() | {"dataset": dataset.root.name, "settings": provider.settings.to_record()}
    description = {"format_version": FORMAT_VERSION, "unit": "m", "orientation": "upright", "exported": identity}
    stems = Counter(folded(_stem(record)) for record in dataset.images)
    inputs = [dataset.root, *provider.map_folders]
    with claim(out, "depth", identity, default=out, overwrite=overwrite, inputs=inputs) as directory:
        directory.write(DESCRIPTION_NAME, yaml.safe_dump(description, sort_keys=False, allow_unicode=True))
        yield DepthExport(directory, provider, previews, frozenset(stem for stem in stems if stems[stem] > 1))
        # With no map at all, a run that --overwrite would replace is put back.
        if len(directory.journal):
            directory.finish()


def _stem(record: ImageRecord) -> str:
    *folders, name = source_parts(record)
    return "/".join([*folders, stem_of(name)])
