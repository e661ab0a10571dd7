"""Recognising a source's format and reading it."""

import os
from pathlib import Path

from advsynth.datasets.photos import check_orientation
from advsynth.datasets.readers.coco import read_coco
from advsynth.datasets.readers.fit import fit_dataset, refuse_shares
from advsynth.datasets.readers.listing import bare_records, settle_splits
from advsynth.datasets.readers.locate import ImageIndex
from advsynth.datasets.readers.tree import Tree, scan
from advsynth.datasets.records import Dataset
from advsynth.errors import InputError


def read_dataset(src: str | os.PathLike[str], *, orientation: str = "auto") -> Dataset:
    """Read a dataset folder, an annotation file, a folder of images or one image. Decodes no pixels."""
    check_orientation(orientation)
    path = Path(os.path.abspath(src))  # noqa: PTH100  (resolve would follow links out of the dataset)
    if not path.exists():
        raise InputError(f"{src} does not exist")
    if path.is_dir():
        tree = scan(path)
        files = tree.with_suffix("json")
    elif path.suffix == ".json":
        tree = scan(path.parent.parent if path.parent.name == "annotations" else path.parent)
        files = [tree.source_of(path)]
    else:
        tree, files = Tree(path.parent, [path.name]), []
    dataset = read_coco(ImageIndex(tree), files)
    if dataset is None:
        dataset = Dataset(tree.root, "folder", bare_records(tree, tree.images))
        settle_splits(dataset)
    refuse_shares(dataset)
    fit_dataset(dataset, orientation)
    if not dataset.images:
        raise InputError(f"no usable images in {src}")
    return dataset
