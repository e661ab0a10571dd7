"""The list of validation images that a training run leaves beside its weights, and what it tells about a dataset."""

import os
from pathlib import Path
from typing import Any

from advsynth.datasets import Dataset, read_dataset
from advsynth.evaluation.results import read_json
from advsynth.evaluation.selection import PathLike, Selection

VAL_FILE = "val.json"
# The way from the list's folder to the dataset's, and that dataset's split that was learned from, if one was.
ROOT_FIELD, LEARNED_FIELD = "advsynth_root", "advsynth_learned_split"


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


def trained_on(model: Any, selection: Selection) -> int:
    """How many of the images lie on the training side of the run whose folder `model` is, or is in."""
    if not isinstance(model, str | os.PathLike):
        return 0
    path = Path(model).expanduser()
    folder = path.parent if path.suffix == ".safetensors" else path
    listing = read_json(folder / VAL_FILE) if (folder / VAL_FILE).is_file() else None
    if not isinstance(listing, dict) or not listing.get(LEARNED_FIELD):
        return 0
    if (folder / listing[ROOT_FIELD]).resolve() != selection.dataset.root.resolve():
        return 0
    held_out = {(folder / image["file_name"]).resolve() for image in listing["images"]}
    learned = (record for record in selection.images if (record.split or "train") == listing[LEARNED_FIELD])
    return sum(record.path.resolve() not in held_out for record in learned)
