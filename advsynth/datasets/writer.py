"""Writing a dataset's label files, in bounded memory.

Example:
    >>> import tempfile
    >>> from advsynth.datasets import read_dataset
    >>> dataset = read_dataset("samples")
    >>> with tempfile.TemporaryDirectory() as out:
    ...     with DatasetWriter(lambda name: Path(out, name).open("wb"), dataset, coco_name="{split}.json") as writer:
    ...         for record in dataset.images:
    ...             writer.add("train", *record_to_coco(record, record.source))
    >>> writer.names
    ['train.json']
"""

import itertools
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Self

from advsynth.datasets.formats import LabelLayout, label_layout
from advsynth.datasets.formats.coco import AddImage, annotation_to_coco, coco_stream, image_to_coco
from advsynth.datasets.outputs import ROOT_FIELD, VAL_FILE
from advsynth.datasets.provenance import additions
from advsynth.datasets.records import Dataset, ImageRecord

__all__ = [
    "VAL_FILE",
    "DatasetWriter",
    "LabelLayout",
    "OpenFile",
    "annotation_to_coco",
    "image_to_coco",
    "label_layout",
    "record_to_coco",
    "write_listing",
]

# From a path relative to the output folder to a binary file, which should appear only if its block ends well.
OpenFile = Callable[[str], AbstractContextManager[IO[bytes]]]


def record_to_coco(record: ImageRecord, file_name: str) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """A record as a COCO image and its annotations, not yet numbered. What advsynth recorded of them is kept."""
    added = dict(additions(record))
    if "dropped" in added:
        added["dropped"] = [dict(each) for each in added["dropped"]]
    annotations = [annotation_to_coco(each, 0, 0, additions(each)) for each in record.annotations]
    return image_to_coco(record, 0, file_name, added), annotations


class DatasetWriter(ExitStack):
    """Streams images and annotations into one COCO file for each split. Use it in a ``with`` block.

    Args:
        open_file: Opens each file that is written.
        dataset: Gives the categories and the other top-level fields. Its images are not used.
        layout: Its `dataset_files` are written last. Its `image_files` are left to whoever writes the images.
        per_condition: Also write ``<split>.<condition>.json``. A split's images must then be added together.
        coco_name: The path of a split's COCO file.
        scratch: The folder where annotations wait in a nameless file. The default may be held in memory.

    Attributes:
        names: The files written, in the order in which they were opened.
    """

    def __init__(
        self,
        open_file: OpenFile,
        dataset: Dataset,
        layout: LabelLayout | None = None,
        *,
        per_condition: bool = False,
        coco_name: str = "annotations/{split}.json",
        scratch: Path | None = None,
    ) -> None:
        super().__init__()
        self.names: list[str] = []
        self._open_file, self._dataset, self._layout = open_file, dataset, layout
        self._per_condition, self._coco_name, self._scratch = per_condition, coco_name, scratch
        self._image_ids, self._annotation_ids = itertools.count(1), itertools.count(1)
        self._splits: dict[str, None] = {}
        self._streams: dict[str, AddImage] = {}

    def __enter__(self) -> Self:
        self.push(self._finish)
        self._files = self.enter_context(ExitStack())
        return self

    def add(self, split: str, image: dict[str, Any], annotations: Sequence[dict[str, Any]]) -> None:
        """Number an image, its annotations and its dropped ones from 1, in place, and write them."""
        image["id"] = next(self._image_ids)
        for annotation in itertools.chain(annotations, image["advsynth"].get("dropped", ())):
            annotation["id"], annotation["image_id"] = next(self._annotation_ids), image["id"]
        if self._per_condition and split not in self._streams:
            if split in self._splits:
                raise ValueError(f"the images of split {split!r} must be added together")
            # Many conditions in every split at once could pass the limit on open files.
            self._files.close()
            self._streams.clear()
        self._splits[split] = None
        self._stream(split)(image, annotations)
        if self._per_condition:
            self._stream(f"{split}.{image['advsynth']['condition']}")(image, annotations)

    def _stream(self, stem: str) -> AddImage:
        if stem not in self._streams:
            file = self._files.enter_context(self._open(self._coco_name.format(split=stem)))
            stream = coco_stream(file, self._dataset.categories, self._dataset.extra, self._scratch)
            self._streams[stem] = self._files.enter_context(stream)
        return self._streams[stem]

    def _open(self, name: str) -> AbstractContextManager[IO[bytes]]:
        self.names.append(name)
        return self._open_file(name)

    def _finish(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None and self._layout and self._splits:
            for name, content in self._layout.dataset_files(self._splits).items():
                with self._open(name) as file:
                    file.write(content)


def write_listing(dataset: Dataset, open_file: OpenFile, folder: Path) -> None:
    """Write `VAL_FILE` in `folder`: a COCO file that points at the images where they are, and at their dataset."""
    here = folder.resolve()
    about = replace(dataset, extra={ROOT_FIELD: Path(os.path.relpath(dataset.root, here)).as_posix()})
    with DatasetWriter(open_file, about, coco_name=VAL_FILE, scratch=folder) as writer:
        for record in dataset.images:
            writer.add("val", *record_to_coco(record, Path(os.path.relpath(record.path, here)).as_posix()))
