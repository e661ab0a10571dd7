"""Recognising a source's format and reading it."""

import gc
import os
import re
from pathlib import Path

from advsynth.datasets.paths import stem_of, suffix_of
from advsynth.datasets.photos import check_orientation
from advsynth.datasets.problems import problem_report
from advsynth.datasets.readers.coco import read_coco
from advsynth.datasets.readers.fit import fit_dataset, refuse_shares
from advsynth.datasets.readers.folder import labels_nearby, read_folder
from advsynth.datasets.readers.listing import label_bytes
from advsynth.datasets.readers.locate import KIND_FOLDER, ImageIndex
from advsynth.datasets.readers.tree import Tree, is_output, scan
from advsynth.datasets.readers.voc import read_voc
from advsynth.datasets.readers.yolo import has_yolo_rows, read_yolo
from advsynth.datasets.readers.yolo_config import find_data_yaml, load_data_yaml
from advsynth.datasets.records import Dataset, Problem
from advsynth.errors import InputError

# What shows that a VOC or a LabelMe file has an object in it.
_OBJECT_MARKS = re.compile(rb'<bndbox|"points"\s*:')
_NO_SOURCES = {
    **dict.fromkeys(("zip", "tar", "gz", "tgz", "7z", "rar"), "unpack it, and give the folder"),
    **dict.fromkeys(("mp4", "mov", "avi", "mkv"), "save its frames as images, and give their folder"),
    "txt": "give the folder that holds the images and their labels",
}


def read_dataset(src: str | os.PathLike[str], *, orientation: str = "auto", need_images: bool = True) -> Dataset:
    """Read a COCO, YOLO or VOC folder, an annotation file, a folder of images or one image.

    Image headers are read and no pixels are decoded. What had to be repaired or left out is in `Dataset.problems`.

    Args:
        orientation: Which picture the labels were drawn on, where an image has an EXIF orientation: see `ORIENTATIONS`.
        need_images: False keeps COCO images whose files are missing, for work on labels alone.
    """
    check_orientation(orientation)
    path = Path(os.path.abspath(src))  # noqa: PTH100  (resolve would follow a link out of the dataset)
    if not os.access(path, os.F_OK):
        raise InputError(f"{src} does not exist")
    # Millions of objects are made and none is freed, so looking for garbage only doubles the time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        dataset = (_read_folder if path.is_dir() else _read_file)(path, orientation, need_images)
        if dataset.format != "yolo":
            refuse_shares(dataset)
            fit_dataset(dataset, orientation, need_images)
    finally:
        if collecting:
            gc.enable()
    if not dataset.images:
        raise InputError("; ".join([f"no usable images in {src}", *problem_report(dataset.problems, examples=1)[:1]]))
    if dataset.format == "folder":
        dataset.problems += labels_nearby(path)
    _enclose(dataset)
    return dataset


def _read_folder(root: Path, orientation: str, need_images: bool) -> Dataset:
    tree = scan(root)
    index = ImageIndex(tree)
    own_output = is_output(path.name for path in root.iterdir())
    if dataset := read_coco(index, tree.with_suffix("json"), need_images):
        if own_output:
            return dataset
    elif own_output:
        raise InputError(f"{root} is an advsynth run that has not finished; run its command again to resume it")
    elif config := find_data_yaml(tree):
        dataset = read_yolo(tree, config, orientation)
    elif dataset := read_voc(tree, tree.with_suffix("xml")):
        pass
    elif any(index.with_stem(stem_of(file)) and has_yolo_rows(tree, file) for file in tree.with_suffix("txt")):
        dataset = read_yolo(tree, None, orientation)
    else:
        return read_folder(index)
    _refuse_mixture(dataset, index)
    seen = {record.source for record in dataset.images} | {problem.where for problem in dataset.problems}
    dataset.problems += [Problem("image outside the labelled set, not read", s) for s in tree.images if s not in seen]
    return dataset


def _read_file(path: Path, orientation: str, need_images: bool) -> Dataset:
    suffix = suffix_of(path.name)
    if suffix in ("yaml", "yml"):
        if not (config := load_data_yaml(path.parent, path.name)):
            raise InputError(f"{path.name} is not a YOLO data.yaml: it needs names, and train or val")
        return read_yolo(scan(path.parent), config, orientation)
    if suffix in _NO_SOURCES:
        raise InputError(f"{path.name} cannot be the source: {_NO_SOURCES[suffix]}")
    if suffix not in ("json", "xml"):
        return read_folder(ImageIndex(Tree(path.parent, [path.name])))
    tree = scan(path.parent)
    if not tree.images and (
        KIND_FOLDER.fullmatch(path.parent.name.lower()) or (path.parent.parent / "images").is_dir()
    ):
        tree = scan(path.parent.parent)
    files = [tree.source_of(path)]
    if suffix == "xml":
        dataset = read_voc(tree, files, only_labelled=True)
    else:
        dataset = read_coco(ImageIndex(tree), files, need_images, named=True)
    if dataset is None:
        expected = "COCO file, which has 'images' and 'annotations'" if suffix == "json" else "valid Pascal VOC file"
        raise InputError(f"{path.name} is not a {expected}")
    return dataset


def _refuse_mixture(dataset: Dataset, index: ImageIndex) -> None:
    """Stop if labels of another format describe images that the chosen format has no labels for."""
    tree = index.tree
    # COCO lists its images, so one with no objects is known to have none.
    covered = {record.source for record in dataset.images if record.annotations or dataset.format == "coco"}
    covered |= {problem.where for problem in dataset.skipped}
    own = {"yolo": "txt", "voc": "xml"}.get(dataset.format)
    for file in tree.with_suffix(*{"txt", "xml", "json"} - {own or ""}):
        images = index.partners(file)
        if not images or covered.intersection(images) or (own and index.has_own(images[0], own)):
            continue
        if _OBJECT_MARKS.search(label_bytes(tree.root, file)) or has_yolo_rows(tree, file):
            raise InputError(
                f"{file} labels {images[0]}, which the {dataset.format.upper()} labels here do not cover; "
                "give one dataset's folder, annotation file or data.yaml as SRC"
            )


def _enclose(dataset: Dataset) -> None:
    """If labels point out of their folder, move the root to the folder that holds every image."""
    if any(record.source.startswith("../") for record in dataset.images):
        paths = [Path(os.path.normpath(record.path)) for record in dataset.images]
        dataset.root = Path(os.path.commonpath([path.parent for path in paths]))
        for record, path in zip(dataset.images, paths, strict=True):
            record.path, record.source = path, path.relative_to(dataset.root).as_posix()
