"""Keeping the photographs that a model has learned from out of its scores."""

import os
from collections.abc import Iterable, Set
from pathlib import Path
from typing import Any

from advsynth.datasets import ImageRecord
from advsynth.datasets.listings import LEARNED_FIELD, ROOT_FIELD, VAL_FILE
from advsynth.datasets.provenance import additions, source_image_of
from advsynth.datasets.selection import Selection
from advsynth.errors import InputError
from advsynth.evaluation.coco_results import read_json
from advsynth.evaluation.running import ahead
from advsynth.files import file_hash

# 64 bits tell millions of photographs apart, and keep a checkpoint's header small.
_HASH_DIGITS = 16


def source_hashes(images: Iterable[ImageRecord]) -> frozenset[str]:
    """What a model's ``trained_on`` holds once it has learned from these images."""
    return frozenset(digest for own in ahead(record_hashes, images) for digest in own)


def learned_images(selection: Selection, trained_on: Set[str], model: Any) -> set[str]:
    """The sources of the images that show a photograph which the model was trained on. Bytes decide, never names.

    Args:
        trained_on: See `source_hashes`.
        model: As the user gave it. A checkpoint that records no hashes is judged by the list in its run's folder.
    """
    images = selection.images
    if not trained_on:
        return _learned_by_listing(selection, model)
    learned = [record for record, own in zip(images, ahead(record_hashes, images), strict=True) if own & trained_on]
    # A mosaic has only the names of its other photographs, which hold within its own dataset.
    names = set(map(source_image_of, learned))
    mosaics = [record for record in images if names.intersection(additions(record).get("partners", ()))]
    return {record.source for record in (*learned, *mosaics)}


def without_learned(selection: Selection, learned: Set[str]) -> Selection:
    """The other images, of which there must be one."""
    images = [record for record in selection.images if record.source not in learned]
    if not images:
        raise InputError(
            f"the model was trained on every photograph of {selection.dataset.root} (split {selection.split}); "
            f"score another --split or dataset, such as the {VAL_FILE} of a run that held some out, "
            "or score these anyway with --include-trained"
        )
    return Selection(selection.dataset, selection.split, images)


def record_hashes(record: ImageRecord) -> set[str]:
    """Of the file and, if advsynth wrote it, of the file that it was made from."""
    added = additions(record)
    digests = added.get("sha256") or file_hash(record.path), added.get("source_sha256")
    return {str(digest)[:_HASH_DIGITS] for digest in digests if digest}


def _learned_by_listing(selection: Selection, model: Any) -> set[str]:
    """The images of the run's own dataset, where it lay then, that are in the learned split and were not held out."""
    if not isinstance(model, str | os.PathLike):
        return set()
    path = Path(model).expanduser()
    folder = path.parent if path.suffix == ".safetensors" else path
    listing = read_json(folder / VAL_FILE) if (folder / VAL_FILE).is_file() else None
    if not isinstance(listing, dict) or not listing.get(LEARNED_FIELD):
        return set()
    if (folder / listing[ROOT_FIELD]).resolve() != selection.dataset.root.resolve():
        return set()
    held_out = {(folder / image["file_name"]).resolve() for image in listing["images"]}
    learned = (record for record in selection.images if (record.split or "train") == listing[LEARNED_FIELD])
    return {record.source for record in learned if record.path.resolve() not in held_out}
