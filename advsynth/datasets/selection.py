"""Which images of a dataset are scored."""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from advsynth.checks import unknown, whole_number
from advsynth.datasets import Dataset, ImageRecord, Problem, count_problems
from advsynth.datasets.provenance import condition_of, every_label, source_image_of
from advsynth.datasets.splits import named_split, path_split
from advsynth.errors import InputError

PathLike = str | os.PathLike[str]

EVERY_SPLIT = "all"
# In order of preference. Training validates on val, so test is the less seen of the two.
_HELD_OUT = ("test", "val")
_SPELLINGS = {"valid": "val", "validation": "val"}


@dataclass(frozen=True, slots=True)
class Selection:
    """Images of a dataset, in its order, and the name of the split that they come from."""

    dataset: Dataset
    split: str
    images: Sequence[ImageRecord]

    def to_record(self) -> dict[str, Any]:
        """What was scored. Runs with one ``digest`` had the same image names and labels."""
        digest = hashlib.sha256(json.dumps(sorted(self.dataset.class_names.items())).encode())
        for record in sorted(self.images, key=lambda record: record.source):
            labels = [(label.category_id, *map(float, label.bbox)) for label in every_label(record)]
            digest.update(json.dumps([record.source, labels]).encode())
        return {
            "name": self.dataset.root.resolve().name,
            "format": self.dataset.format,
            "split": self.split,
            "images": len(self.images),
            "digest": digest.hexdigest()[:32],
            "problems": count_problems(self.dataset.problems),
        }

    def skipped(self) -> list[dict[str, str]]:
        """The images that the dataset lists but that cannot be used, save those known to be of another split."""
        splits = {None, *self.split.split("+")}
        folders = {record.source.rpartition("/")[0] for record in self.images} - {""}
        return [
            {"source": problem.where, "reason": problem.kind}
            for problem in self.dataset.skipped
            if self.split == EVERY_SPLIT or _split_of(problem) in splits or problem.where.rpartition("/")[0] in folders
        ]


def choose_split(dataset: Dataset, split: str | None = None) -> Selection:
    """The named split; by default ``test`` if it has labels, else ``val``, else every image."""
    splits = list(dict.fromkeys(record.split for record in dataset.images if record.split))
    if split is None:
        labelled = {record.split for record in dataset.images if every_label(record)}
        only = splits if len(splits) == 1 else []
        split = next((name for name in (*_HELD_OUT, *only) if name in labelled), EVERY_SPLIT)
        if split not in _HELD_OUT and None in labelled:
            split = EVERY_SPLIT
    if split == EVERY_SPLIT:
        return Selection(dataset, split, dataset.images)
    name = split if split in splits else next((name for name in splits if _spelt(name) == _spelt(split)), None)
    if name is None:
        raise unknown("split", split, [*splits, EVERY_SPLIT])
    return Selection(dataset, name, [record for record in dataset.images if record.split == name])


def narrow(selection: Selection, conditions: Iterable[str] | None = None, limit: int | None = None) -> Selection:
    """Keep some conditions, and at most `limit` photographs with all their variants.

    Photographs are picked by a hash of their names: from all over the dataset, and the same ones under a larger limit.
    """
    images = list(selection.images)
    if wanted := list(conditions or ()):
        known = dict.fromkeys(map(condition_of, images))
        for condition in wanted:
            if condition not in known:
                raise unknown("condition", condition, known)
        images = [record for record in images if condition_of(record) in wanted]
    if limit is not None:
        limit = whole_number("the limit", limit, 1, 10**9)
        shuffled = sorted(
            set(map(source_image_of, images)), key=lambda name: hashlib.sha256(ascii(name).encode()).digest()
        )
        kept = set(shuffled[:limit])
        images = [record for record in images if source_image_of(record) in kept]
    if not images:
        raise InputError(f"{selection.dataset.root} has no images to score")
    return Selection(selection.dataset, selection.split, images)


def _split_of(skipped: Problem) -> str | None:
    """The split that is named by the file that lists a lost image, or else by the image's own folder."""
    listing = skipped.detail.partition("listed in ")[2]
    return path_split(listing) or named_split(PurePosixPath(listing).stem) or path_split(skipped.where)


def _spelt(split: str) -> str:
    return _SPELLINGS.get(split.lower(), split.lower())
