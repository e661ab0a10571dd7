"""Recognising a source's format and reading it."""

import gc
import os
from pathlib import Path

from advsynth.datasets.fit import ReadOptions, fit_dataset
from advsynth.datasets.formats import FORMATS, UNREAD_MARKS, folder
from advsynth.datasets.images import check_orientation
from advsynth.datasets.locate import ImageIndex, report_unlisted
from advsynth.datasets.outputs import read_output, restore_root
from advsynth.datasets.paths import PathLike, suffix_of
from advsynth.datasets.records import Dataset, problem_report
from advsynth.datasets.tree import SET_ASIDE, Tree, label_bytes, scan
from advsynth.errors import InputError

_NO_SOURCES = {
    **dict.fromkeys(("zip", "tar", "gz", "tgz", "7z", "rar"), "unpack it, and give the folder"),
    **dict.fromkeys(("mp4", "mov", "avi", "mkv"), "save its frames as images, and give their folder"),
    "txt": "give the folder that holds the images and their labels",
}


def read_dataset(src: PathLike, *, orientation: str = "auto", need_images: bool = True) -> Dataset:
    """Read a dataset folder in any of `FORMATS`, an annotation file, a folder of images or one image.

    Image headers are read and no pixels are decoded. What had to be repaired or left out is in `Dataset.problems`.
    A dataset that advsynth wrote keeps its conditions and provenance, whichever of its files or folders is named.

    Args:
        orientation: Which image the labels were drawn on, where an image has an EXIF orientation: see `ORIENTATIONS`.
        need_images: False keeps COCO images whose files are missing, for work on labels alone.
    """
    check_orientation(orientation)
    path = Path(os.path.abspath(src))  # noqa: PTH100  (resolve would follow a link out of the dataset)
    if not os.access(path, os.F_OK):
        raise InputError(f"{src} does not exist")
    if SET_ASIDE.search(path.name):
        raise InputError(f"{path.name} was set aside by advsynth; to read it, copy it to a name without .kept-")
    # Millions of objects are made and none is freed, so looking for garbage only doubles the time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        options = ReadOptions(orientation, need_images)
        dataset = read_output(path, options) or _read_source(path, options)
    finally:
        if collecting:
            gc.enable()
    if not dataset.images:
        raise InputError("; ".join([f"no usable images in {src}", *problem_report(dataset.problems, examples=1)[:1]]))
    if dataset.format == "folder":
        dataset.problems += folder.labels_nearby(path)
    _enclose(dataset)
    restore_root(dataset, path)
    return dataset


def _read_source(path: Path, options: ReadOptions) -> Dataset:
    dataset = _read_folder(path, options) if path.is_dir() else _read_file(path, options)
    if not (dataset.format in FORMATS and FORMATS[dataset.format].fits_itself):
        fit_dataset(dataset, options)
    return dataset


def _read_folder(root: Path, options: ReadOptions) -> Dataset:
    index = ImageIndex(scan(root))
    guesses = [each.guess_folder for each in FORMATS.values() if each.guess_folder]
    for read in (*(each.read_folder for each in FORMATS.values()), *guesses):
        if dataset := read(index, options):
            _refuse_mixture(dataset, index)
            report_unlisted(dataset, index.tree.images)
            return dataset
    if stray := folder.stray_labels(index):
        *titles, last = (each.title for each in FORMATS.values())
        raise InputError(
            f"{stray} looks like labels, but not in {', '.join(titles)} or {last} form; "
            "convert them, or give a folder that holds only the images"
        )
    return folder.read_folder(index)


def _read_file(path: Path, options: ReadOptions) -> Dataset:
    suffix = suffix_of(path.name)
    formats = [each for each in FORMATS.values() if suffix in each.file_suffixes]
    for each in formats:
        if dataset := each.read_file(path, options):
            return dataset
    if formats:
        raise InputError(f"{path.name} is not a {', nor a '.join(each.file_description for each in formats)}")
    if suffix in _NO_SOURCES:
        raise InputError(f"{path.name} cannot be the source: {_NO_SOURCES[suffix]}")
    return folder.read_folder(ImageIndex(Tree(path.parent, [path.name])))


def _refuse_mixture(dataset: Dataset, index: ImageIndex) -> None:
    """Stop if labels of another format describe images that the chosen format has no labels for."""
    own = FORMATS[dataset.format]
    marks = [(each.label_suffix, each.object_mark) for each in FORMATS.values() if each is not own] + UNREAD_MARKS
    # Where a format lists its images, one with no objects is known to have none.
    covered = {record.source for record in dataset.images if record.annotations or not own.label_suffix}
    covered |= {problem.where for problem in dataset.skipped}
    for file in index.tree.with_suffix(*(suffix for suffix, _ in marks if suffix)):
        images = index.partners(file)
        if not images or covered.intersection(images) or index.has_own(images[0], own.label_suffix):
            continue
        content = label_bytes(index.tree.root, file)
        if any(mark and mark.search(content) for _, mark in marks):
            raise InputError(
                f"{file} labels {images[0]}, which the {own.title} labels here do not cover; "
                "give one dataset's folder, annotation file or data.yaml as SRC"
            )


def _enclose(dataset: Dataset) -> None:
    """If labels point out of their folder, move the root to the folder that holds every image."""
    if any(record.source.startswith("../") for record in dataset.images):
        paths = [Path(os.path.normpath(record.path)) for record in dataset.images]
        dataset.root = Path(os.path.commonpath([path.parent for path in paths]))
        for record, path in zip(dataset.images, paths, strict=True):
            record.path, record.source = path, path.relative_to(dataset.root).as_posix()
