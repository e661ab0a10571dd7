"""A plain folder of images, and the signs that it has labels after all."""

import re
from pathlib import Path

from advsynth.datasets.locate import ImageIndex, settle_splits
from advsynth.datasets.paths import folder_split, name_of, stem_of, suffix_of
from advsynth.datasets.records import Dataset, Problem
from advsynth.datasets.tree import KIND_FOLDER, Tree, bare_records, looks_like_labels
from advsynth.errors import InputError

_LABEL_SUFFIXES = ("json", "jsonl", "ndjson", "xml", "txt", "csv", "tsv", "odgt", "manifest")
_OPAQUE_LABEL_SUFFIXES = ("mat", "npy", "npz", "pkl", "parquet", "tfrecord", "xlsx", "zip", "gz")
_OTHER_IMAGES = ("heic", "heif", "avif", "jxl", "jp2", "gif", "ppm", "pgm", "exr", "dng", "cr2", "cr3", "nef", "arw")
_MASK_FOLDER = re.compile(r"(^|/)(masks?|labels?|annotations?|segmentation\w*)/", re.IGNORECASE)
_LABEL_TERMS = re.compile(r"b?box|x_?min|\bx1\b|polygon|label|class|categor|annotat|region|shape", re.IGNORECASE)
_FOUR_NUMBERS = re.compile(r"(?:[\s,;]+-?\d[\d.]*){4}")
_HEAD_BYTES = 1 << 18


def read_folder(index: ImageIndex) -> Dataset:
    """Every image, with no labels."""
    tree = index.tree
    dataset = Dataset(tree.root, "folder", bare_records(tree, tree.images))
    for file in tree.with_suffix(*_OTHER_IMAGES):
        if not index.with_stem(stem_of(file)):
            dataset.problems.append(Problem.skipped("image in a format that is not read", file, "convert it to JPEG"))
    # What a failed export leaves.
    empty = (file for file in tree.with_suffix("json") if not _head(tree, file))
    dataset.problems += [Problem("empty JSON file, not read", file) for file in empty]
    settle_splits(dataset)
    return dataset


def labels_nearby(src: Path) -> list[Problem]:
    """A note if `src`, an image or a folder of them, seems to be one part of a labelled dataset."""
    beside = [src.with_suffix(suffix) for suffix in (".txt", ".xml", ".json")] if src.is_file() else []
    folder = src.parent if src.is_file() else src
    while folder_split(folder.name) or KIND_FOLDER.fullmatch(folder.name.lower()):
        folder = folder.parent
        beside += sorted(path for path in folder.glob("*") if looks_like_labels(path.name) or path.name == "data.yaml")
    found = next((path for path in beside if path.exists()), None)
    return [Problem("labels outside SRC, not read", found.name, detail="give the dataset's folder")] if found else []


def stray_labels(index: ImageIndex) -> str | None:
    """A file that looks like labels or a mask, and would be lost if the images were read without it."""
    for source in index.tree.images:
        if _MASK_FOLDER.search(source) and not all(map(_MASK_FOLDER.search, index.with_stem(stem_of(source)))):
            return source
    for file in index.tree.with_suffix(*_LABEL_SUFFIXES, *_OPAQUE_LABEL_SUFFIXES):
        if looks_like_labels(file) or (suffix_of(file) in _LABEL_SUFFIXES and _describes_images(index, file)):
            return file
    return None


def _describes_images(index: ImageIndex, file: str) -> bool:
    """Whether the file is about the images, by its name or its text, and speaks of boxes or classes."""
    text = _head(index.tree, file)
    if not (_LABEL_TERMS.search(text) or (suffix_of(file) == "txt" and _FOUR_NUMBERS.search(text))):
        return False
    if index.with_stem(stem_of(file)):
        return True
    words = set(re.findall(r"[^\s\"',;<>/\\=]+", text))
    return not words.isdisjoint(name_of(source).rpartition(" ")[2] for source in index.tree.images)


def _head(tree: Tree, file: str) -> str:
    try:
        with (tree.root / file).open("rb") as stream:
            # Only searched for words, so the encoding hardly matters; the zeros are UTF-16's.
            return stream.read(_HEAD_BYTES).replace(b"\0", b"").decode(errors="replace")
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from error
