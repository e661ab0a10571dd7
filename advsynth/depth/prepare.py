"""Finishing the depth of many images ahead of time, and exporting it as maps that ``--depth DIR`` reads back."""

import io
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import yaml

from advsynth.datasets import Dataset, ImageRecord, Photo, encode_image, read_photo
from advsynth.datasets.paths import folded, stem_of
from advsynth.depth.arrays import Map, Pixels, capped, resize
from advsynth.depth.mapfiles import DESCRIPTION_NAME, FORMAT_VERSION, source_parts
from advsynth.depth.maps import ORIGIN_SUFFIX
from advsynth.depth.provider import DepthProvider
from advsynth.errors import InputError
from advsynth.progress import OnProgress, quiet
from advsynth.runs import JournalEntry, OutputDirectory, WorkerDiedError, claim, local_executor
from advsynth.scene import Camera, Depth, ScaleSource

# Starting a process takes about as long as this many small images do.
_IMAGES_PER_WORKER = 16
_PREVIEW_PX = 960
# One scale for every image, so that previews can be compared.
_NEAR_M, _FAR_M = 2.0, 500.0


class DepthResult(NamedTuple):
    """One image's median distance, of all but the sky (None if there is only sky), or why it has no depth."""

    source: str
    scale_source: ScaleSource | None = None
    median_m: float | None = None
    problem: str | None = None


@dataclass(frozen=True, slots=True)
class DepthExport:
    """An output folder that is ready for maps. Those of `repeated_stems` keep their image's extension. Picklable."""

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
            contents.append(_preview(photo.pixels, depth.inverse.astype(np.float32)))
        named = zip(self._names(record), contents, strict=True)
        files = {name: self.directory.write(name, data) for name, data in named}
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


def fill_cache(
    provider: DepthProvider,
    records: Iterable[ImageRecord],
    *,
    workers: int = 1,
    export: DepthExport | None = None,
    on_progress: OnProgress = quiet,
) -> list[DepthResult]:
    """Make later calls of `provider.get` cache hits, as far as the cache's size limit allows.

    Returns:
        A result for each record, in order. A bad image or map, or a dead worker, is its `problem` and stops nothing.
    """

    def finish(record: ImageRecord) -> tuple[DepthResult, bytes | None]:
        """The image's result, and its journal line if it was exported."""
        try:
            photo = read_photo(record)
            depth, camera = provider.get(record, photo)
        except InputError as error:
            return DepthResult(record.source, problem=str(error)), None
        sample = depth.inverse[::8, ::8].astype(np.float32)
        solid = sample[sample > 0]
        result = DepthResult(record.source, depth.scale_source, 1 / float(np.median(solid)) if solid.size else None)
        return result, export.write(record, photo, depth, camera).line(result) if export else None

    records = list(records)
    results = {source: DepthResult(*stored) for source, stored in export.resume(records).items()} if export else {}
    pending = [record for record in records if record.source not in results]
    provider.prepare(pending, on_progress)
    on_progress("depth", 0, len(pending))
    with local_executor(lambda: finish, min(workers, len(pending) // _IMAGES_PER_WORKER)) as executor:
        for done, (record, made) in enumerate(executor.map(pending), 1):
            if isinstance(made, WorkerDiedError):
                made = DepthResult(record.source, problem=f"{record.source}: {made}"), None
            results[record.source], line = made
            if export and line:
                export.directory.done(record.source, line)
            on_progress("depth", done, len(pending))
    return [results[record.source] for record in records]


def _preview(image: Pixels, inverse: Map) -> bytes:
    """A JPEG of the image beside its depth, on a logarithmic scale from red to dark blue, with black for sky."""
    inverse = capped(inverse, _PREVIEW_PX)
    nearness = np.log(np.clip(inverse * _FAR_M, 1, _FAR_M / _NEAR_M)) / np.log(_FAR_M / _NEAR_M)
    colours = cv2.applyColorMap((16 + 239 * nearness).astype(np.uint8), cv2.COLORMAP_TURBO)[..., ::-1]
    return encode_image(np.hstack([resize(image, inverse.shape[::-1]), colours * (inverse > 0)[..., None]]), "jpg", 85)


def _stem(record: ImageRecord) -> str:
    *folders, name = source_parts(record)
    return "/".join([*folders, stem_of(name)])
