"""Until synthesis, evaluation and training have moved to `DatasetWriter`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from advsynth.datasets.formats.coco import AddImage, annotation_to_coco, coco_stream, image_to_coco  # noqa: F401
from advsynth.files import atomic


@contextmanager
def coco_writer(path: Path, categories: Any, extra: Any = None) -> Iterator[AddImage]:
    with atomic(path) as scratch, scratch.open("wb") as file, coco_stream(file, categories, extra, path.parent) as add:
        yield add
