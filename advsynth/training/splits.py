"""Which images are learned from, which are scored, and which classes there are."""

import hashlib
import itertools
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from advsynth.checks import unknown
from advsynth.datasets import Annotation, Dataset, ImageRecord, problem_report, read_dataset
from advsynth.datasets.coco import annotation_to_coco, coco_writer, image_to_coco
from advsynth.datasets.listings import ROOT_FIELD
from advsynth.datasets.provenance import additions, source_image_of
from advsynth.datasets.selection import Selection, choose_split, narrow
from advsynth.datasets.splits import duplicates_across_splits, hold_out
from advsynth.datasets.yolo import class_index
from advsynth.errors import InputError
from advsynth.evaluation.leakage import record_hashes, source_hashes
from advsynth.training.detection.config import DataConfig


@dataclass(frozen=True, slots=True)
class TrainingSplits:
    """The data of one run.

    Attributes:
        held_out: False only if `val` is the training images themselves.
        labels: The detector's label index by the training set's category id.
        skipped: Why each image that these splits list could not be read.
    """

    train: Dataset
    val: Dataset
    held_out: bool
    labels: dict[int, int]
    skipped: list[str]

    @property
    def class_names(self) -> list[str]:
        """By label index."""
        return [self.train.class_names[category_id] for category_id in self.labels]


def read_splits(config: DataConfig, on_message: Callable[[str], None], *, labelled: bool = True) -> TrainingSplits:
    """Read the datasets and divide them, so that no image is both learned from and scored.

    Args:
        labelled: Whether the task needs labelled objects on both sides.
    """
    if config.source is None:
        raise InputError("there is no dataset to train on; name one with --data SRC")
    source = read_dataset(config.source, orientation=config.orientation)
    other = read_dataset(config.val, orientation=config.orientation) if config.val else None
    for line in problem_report(source.problems + (other.problems if other else [])):
        on_message(line)
    names = list(dict.fromkeys(record.split or "train" for record in source.images))
    if config.split not in names:
        raise InputError(f"{source.root} has no split {config.split}; choose from {', '.join(names)} with data.split")
    train = [record for record in source.images if (record.split or "train") == config.split]
    val = [record for record in source.images if record.split == "val" != config.split]
    scored = Selection(source, "val", val)
    if other:
        has_val = any(record.split == "val" and record.annotations for record in other.images)
        scored = choose_split(other, "val" if has_val else None)
        val = list(scored.images)
    elif not val and config.val_share:
        train, val = _hold_out(replace(source, images=train), config, labelled)
    if held_out := bool(val):
        train = _without_leaks(replace(source, images=train), val, other is None, on_message)
    else:
        val = train
        on_message("warning: nothing is held out, so the scores are those of the training images")
    learned = narrow(Selection(source, config.split, train), config.conditions)
    train = list(learned.images)
    parts = TrainingSplits(
        replace(source, images=train),
        replace(other or source, images=val),
        held_out,
        _labels(source, config),
        sorted({": ".join(lost.values()) for lost in learned.skipped() + scored.skipped()}),
    )
    objects = (label for record in train for label in record.annotations)
    if labelled and not any(is_target(label) and label.category_id in parts.labels for label in objects):
        raise InputError(f"the training images of {source.root} have no labelled objects to learn")
    return parts


def is_target(label: Annotation) -> bool:
    """Whether a detector should learn to find it: it is no crowd, is not ignored, and the weather left it visible."""
    flagged = any(label.extra.get(flag) in (1, "1") for flag in ("iscrowd", "ignore"))
    return not flagged and additions(label).get("visible", True)


def digest(dataset: Dataset, *more: object) -> str:
    """A hash of the images' names, file sizes and labels, and of any further plain values."""
    total = hashlib.sha256(json.dumps([dataset.class_names, more]).encode())
    for record in dataset.images:
        labels = [(label.category_id, label.bbox, is_target(label)) for label in record.annotations]
        total.update(json.dumps([record.source, record.path.stat().st_size, labels]).encode())
    return total.hexdigest()[:32]


def write_listing(dataset: Dataset, path: Path) -> None:
    """A COCO file that points at the images where they are, so that other commands can be given just these."""
    ids, here = itertools.count(1), path.parent.resolve()
    about = {ROOT_FIELD: Path(os.path.relpath(dataset.root, here)).as_posix()}
    with coco_writer(path, dataset.categories, about) as add:
        for number, record in enumerate(dataset.images, 1):
            name = Path(os.path.relpath(record.path, here)).as_posix()
            labels = [
                annotation_to_coco(one, next(ids), number, one.extra.get("advsynth")) for one in record.annotations
            ]
            add(image_to_coco(record, number, name, record.extra.get("advsynth")), labels)


def _hold_out(dataset: Dataset, config: DataConfig, labelled: bool) -> tuple[list[ImageRecord], list[ImageRecord]]:
    everything = dict.fromkeys((record.source for record in dataset.images), "train")
    splits = hold_out(dataset, everything, config.val_share, seed=config.split_seed, group_by=config.group_by)
    train, val = ([record for record in dataset.images if splits[record.source] == name] for name in ("train", "val"))
    held = set(map(source_image_of, val))
    val = [record for record in val if _shown(record) <= held]
    if not train or not any(record.annotations or not labelled for record in val):
        raise InputError(
            f"{dataset.root} has too few {'labelled ' * labelled}images to hold out {config.val_share:.0%}; "
            "name others with --val SRC, or score the training images with --set data.val_share=0"
        )
    return train, val


def _without_leaks(
    train: Dataset, val: Sequence[ImageRecord], same_source: bool, on_message: Callable[[str], None]
) -> list[ImageRecord]:
    """The training images but for those that show a validation image: its copies, variants and mosaics."""
    both = [replace(record, source=f"\0{record.source}", split="val") for record in val]
    both += [replace(record, split="train") for record in train.images]
    copies = {source for group in duplicates_across_splits(replace(train, images=both)) for source in group}
    copies |= _related(train.images, val)
    scored = {source_image_of(record) for record in train.images if record.source in copies}
    if same_source:  # Names say nothing across datasets, where each may have its own 0001.jpg.
        scored |= set(map(source_image_of, val))
    kept = [record for record in train.images if not _shown(record) & scored]
    if not kept:
        raise InputError(
            "every training image is also a validation image, or comes from the same image; "
            "leave out --val to hold some out"
        )
    if len(kept) < len(train.images):
        on_message(
            f"note: {len(train.images) - len(kept)} training image(s) left out, since they are also validated on"
        )
    return kept


def _shown(record: ImageRecord) -> set[str]:
    """The images in an image: its own, and those that a mosaic took in."""
    return {source_image_of(record), *additions(record).get("partners", ())}


def _related(train: Sequence[ImageRecord], val: Sequence[ImageRecord]) -> set[str]:
    """The training images whose image is a validation image's, where advsynth wrote either from it."""
    if not any("source_sha256" in additions(record) for record in (*train, *val)):
        return set()
    scored = source_hashes(val)
    return {record.source for record in train if record_hashes(record) & scored}


def _labels(dataset: Dataset, config: DataConfig) -> dict[int, int]:
    names = {category_id: dataset.class_names[category_id] for category_id in class_index(dataset)}
    for name in config.classes:
        if name not in names.values():
            raise unknown("class", name, names.values())
    chosen = [category_id for category_id, name in names.items() if name in config.classes or not config.classes]
    return {category_id: index for index, category_id in enumerate(chosen)}
