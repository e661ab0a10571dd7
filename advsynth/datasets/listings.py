"""The list of validation images that a training run leaves beside its weights."""

import os
from pathlib import Path

from advsynth.datasets import Dataset, read_dataset
from advsynth.datasets.selection import PathLike

VAL_FILE = "val.json"
# The way from the list's folder to the dataset's.
ROOT_FIELD = "advsynth_root"
# That dataset's split that was learned from. Only a run whose checkpoint has no ``trained_on`` needs it.
LEARNED_FIELD = "advsynth_learned_split"


def read_labelled(src: PathLike, orientation: str, *, need_images: bool = True) -> Dataset:
    """`read_dataset`. A run's list of images gets the root, and so the depth maps, of their dataset."""
    dataset = read_dataset(src, orientation=orientation, need_images=need_images)
    if isinstance(way := dataset.extra.get(ROOT_FIELD), str) and Path(src).is_file():
        root = Path(os.path.normpath(Path(src).resolve().parent / way))
        if all(record.path.is_relative_to(root) for record in dataset.images):
            dataset.root = root
            for record in dataset.images:
                record.source = record.path.relative_to(root).as_posix()
    return dataset
