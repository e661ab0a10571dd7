"""The table of label formats. To add one, write its module in this folder and add its row to `FORMATS`."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from advsynth.checks import unknown
from advsynth.datasets.fit import ReadOptions
from advsynth.datasets.formats import coco, voc, yolo
from advsynth.datasets.locate import ImageIndex
from advsynth.datasets.records import Dataset


class LabelLayout(Protocol):
    """The files that a format adds to the COCO ones. Paths are relative to the output folder.

    A layout is a frozen dataclass of plain values, so that workers can be sent it and a run can record it.
    """

    def label_paths(self, file_name: str) -> list[str]:
        """The label files of the image at ``images/<file_name>``."""

    def image_files(self, image: Mapping[str, Any], annotations: Iterable[Mapping[str, Any]]) -> dict[str, bytes]:
        """Their content by path, from the COCO image and its annotations."""

    def dataset_files(self, splits: Collection[str]) -> dict[str, bytes]:
        """The files that describe the whole dataset, by path."""

    def notes(self, splits: Collection[str]) -> list[str]:
        """What the user should be told about them."""


@dataclass(frozen=True, slots=True)
class LabelFormat:
    """How one format is recognised, read and written. A reader returns None for what is not in its format.

    Attributes:
        title: Its name in messages.
        file_suffixes, file_description: The files that `read_file` is tried on, and what a message calls one.
        guess_folder: Reads on weaker signs, so it is tried only after every format's `read_folder`.
        label_suffix, object_mark: For a format with a label file for each image: that file's extension, and what
            shows that it holds an object. Without them, the format is taken to list every image, labelled or not.
        fits_itself: Whether its readers fit the labels to the image files. Otherwise `read_dataset` does.
        layout: Plans how a dataset is written in it, beside the COCO files.
    """

    title: str
    read_folder: Callable[[ImageIndex, ReadOptions], Dataset | None]
    read_file: Callable[[Path, ReadOptions], Dataset | None]
    file_suffixes: tuple[str, ...]
    file_description: str
    guess_folder: Callable[[ImageIndex, ReadOptions], Dataset | None] | None = None
    label_suffix: str | None = None
    object_mark: re.Pattern[bytes] | None = None
    fits_itself: bool = False
    layout: Callable[[Dataset], LabelLayout] | None = None


# By `Dataset.format`, in order of preference. A folder that is in none of them is read by `folder`.
FORMATS = {
    "coco": LabelFormat(
        "COCO", coco.read_folder, coco.read_file, ("json",), "COCO file, which has 'images' and 'annotations'"
    ),
    "yolo": LabelFormat(
        "YOLO",
        yolo.read_folder,
        yolo.read_file,
        ("yaml", "yml"),
        "YOLO data.yaml: it needs names, and train or val",
        guess_folder=yolo.guess_folder,
        label_suffix="txt",
        object_mark=yolo.OBJECT_MARK,
        fits_itself=True,
        layout=yolo.yolo_layout,
    ),
    "voc": LabelFormat(
        "Pascal VOC",
        voc.read_folder,
        voc.read_file,
        ("xml",),
        "valid Pascal VOC file",
        label_suffix="xml",
        object_mark=voc.OBJECT_MARK,
    ),
}
# The extension and the object mark of formats that are not read, whose labels must not be lost unnoticed: LabelMe.
UNREAD_MARKS = [("json", re.compile(rb'"points"\s*:'))]


def label_layout(dataset: Dataset, name: str) -> LabelLayout | None:
    """How `dataset` is written in a format; None for ``coco``, whose files are always written."""
    layouts = {key: each.layout for key, each in FORMATS.items() if each.layout}
    if name != "coco" and name not in layouts:
        raise unknown("output format", name, ["coco", *layouts])
    return layouts[name](dataset) if name in layouts else None
