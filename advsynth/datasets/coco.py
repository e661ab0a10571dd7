"""Writing COCO: records as COCO objects, and a file of any length in bounded memory."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from advsynth.datasets.records import Annotation, ImageRecord
from advsynth.files import atomic

AddImage = Callable[[Mapping[str, Any], Iterable[Mapping[str, Any]]], None]

# Non-ASCII text is escaped: pycocotools opens files in the locale's encoding.
_to_json = json.JSONEncoder(separators=(",", ":")).encode


def image_to_coco(
    record: ImageRecord, image_id: int, file_name: str, additions: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The COCO image, with every kept field. Its `advsynth` key holds `source`, `source_id` and the `additions`."""
    return {
        "id": image_id,
        "file_name": file_name,
        "width": record.width,
        "height": record.height,
        **record.extra,
        "advsynth": {"source": record.source, "source_id": record.id, **(additions or {})},
    }


def annotation_to_coco(
    annotation: Annotation, annotation_id: int, image_id: int, additions: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The COCO annotation, with every kept field. Scorers need `area` and `iscrowd`, so neither is absent or null."""
    needed = {"area": annotation.bbox[2] * annotation.bbox[3], "iscrowd": 0}
    return {
        "id": annotation_id,
        "image_id": image_id,
        "category_id": annotation.category_id,
        "bbox": list(annotation.bbox),
        **needed,
        **{key: value for key, value in annotation.extra.items() if value is not None or key not in needed},
        "advsynth": {"source_id": annotation.id, **(additions or {})},
    }


@contextmanager
def coco_writer(
    path: Path, categories: Sequence[Mapping[str, Any]], extra: Mapping[str, Any] | None = None
) -> Iterator[AddImage]:
    """Until its callers have moved to `DatasetWriter`."""
    with atomic(path) as scratch, scratch.open("wb") as file, coco_stream(file, categories, extra, path.parent) as add:
        yield add


@contextmanager
def coco_stream(
    file: IO[bytes], categories: Sequence[Mapping[str, Any]], extra: Mapping[str, Any] | None, scratch: Path | None
) -> Iterator[AddImage]:
    """Yield ``add(image, annotations)``, which takes COCO objects. Annotations wait in `scratch` until the block ends.

    `extra` holds other top-level fields. `info` and `licenses` are always written, since pycocotools needs them.
    """
    head = {"info": {}, "licenses": [], **(extra or {}), "categories": list(categories)}
    with tempfile.TemporaryFile(dir=scratch) as waiting:
        file.write(f'{_to_json(head)[:-1]},\n"images":['.encode())
        separator = b"\n"

        def add(image: Mapping[str, Any], annotations: Iterable[Mapping[str, Any]]) -> None:
            nonlocal separator
            file.write(separator + _to_json(image).encode())
            separator = b",\n"
            if rows := ",\n".join(map(_to_json, annotations)):
                waiting.write((b",\n" if waiting.tell() else b"\n") + rows.encode())

        yield add
        file.write(b'\n],\n"annotations":[')
        waiting.seek(0)
        shutil.copyfileobj(waiting, file)
        file.write(b"\n]}\n")
