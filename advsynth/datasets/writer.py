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
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import IO, Any, Protocol, Self

from advsynth.datasets.coco import AddImage, annotation_to_coco, coco_stream, image_to_coco
from advsynth.datasets.provenance import additions
from advsynth.datasets.records import Dataset, ImageRecord
from advsynth.datasets.yolo import yolo_layout

__all__ = [
    "DatasetWriter",
    "LabelLayout",
    "OpenFile",
    "annotation_to_coco",
    "image_to_coco",
    "label_layout",
    "record_to_coco",
]

# From a path relative to the output folder to a binary file, which should appear only if its block ends well.
OpenFile = Callable[[str], AbstractContextManager[IO[bytes]]]


class LabelLayout(Protocol):
    """The files that a format adds to the COCO ones. Paths are relative to the output folder.

    A layout is a frozen dataclass of plain values, so that workers can be sent it and a run can record it.
    """

    def label_paths(self, file_name: str) -> list[str]:
        """The label files of the image at ``images/<file_name>``."""

    def image_files(self, image: Mapping[str, Any], annotations: Iterable[Mapping[str, Any]]) -> dict[str, bytes]:
        """Their content by path, from the COCO image and its annotations."""

    def dataset_files(self, splits: Iterable[str]) -> dict[str, bytes]:
        """The files that describe the whole dataset, by path."""


def label_layout(dataset: Dataset, format: str) -> LabelLayout | None:
    """How `dataset` is written in a format; None if that adds nothing to the COCO files."""
    return yolo_layout(dataset) if format == "yolo" else None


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
