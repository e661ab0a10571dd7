"""What the readers of all formats share: label files, and the lists that put images in splits."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from advsynth.datasets.paths import SPLITS, folder_of, named_split, path_split
from advsynth.datasets.photos import reason
from advsynth.datasets.readers.tree import Tree
from advsynth.datasets.records import Dataset, ImageRecord, Problem
from advsynth.errors import InputError

MAX_LABEL_BYTES = 4 * 10**9

_LABEL_WORD = re.compile(r"annot|label|instances|keypoints|ground.?truth|bbox|(^|[/_])gt[/_.]", re.IGNORECASE)


class Listing(NamedTuple):
    """The images that one file or folder puts in a split."""

    split: str | None
    sources: list[str]


def looks_like_labels(source: str) -> bool:
    """Whether a file's path says that it holds labels."""
    return _LABEL_WORD.search(source) is not None


def label_bytes(root: Path, source: str) -> bytes:
    """A label file's content, or an error that names it."""
    path = root / source
    try:
        if path.stat().st_size > MAX_LABEL_BYTES:
            raise InputError(f"{source} is past the limit of {MAX_LABEL_BYTES // 10**9} GB; divide it into several")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {source}: {reason(error)}") from error


def label_lines(root: Path, source: str) -> list[str]:
    """The lines of a text file, without the space around them."""
    try:
        text = label_bytes(root, source).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{source} is not UTF-8 text; save it as UTF-8") from error
    return [line.strip() for line in text.splitlines()]


def bare_records(tree: Tree, sources: Iterable[str]) -> list[ImageRecord]:
    """Records with no labels yet, numbered from 1."""
    return [ImageRecord(number, tree.root / source, source) for number, source in enumerate(sources, 1)]


def beside_labelled(tree: Tree, labelled: Iterable[str]) -> list[str]:
    """The labelled images and those that share their folders, which leaves out masks, plots and logos."""
    folders = {folder_of(source) for source in labelled}
    return [source for source in tree.images if folder_of(source) in folders]


def settle_splits(dataset: Dataset, listings: Sequence[Listing] = ()) -> None:
    """Give each image its split, from the lists or else from its folders.

    An image in several lists goes with the shortest: ``val`` wins over a ``trainval`` that includes it.
    """
    listed: dict[str, str] = {}
    rank = {split: position for position, split in enumerate(SPLITS)}
    for split, sources in sorted(listings, key=lambda each: (len(each.sources), rank.get(each.split or "", 0))):
        for source in sources if split else ():
            if (kept := listed.setdefault(source, split or "")) != split:
                dataset.problems.append(Problem("image listed in two splits", source, detail=f"kept in {kept}"))
    by_folder = _folder_splits([record.source for record in dataset.images if record.source not in listed])
    for record in dataset.images:
        record.split = listed.get(record.source) or by_folder[record.source]
    if any(record.split for record in dataset.images):
        dataset.problems += [Problem("image in no split", each.source) for each in dataset.images if not each.split]


def _folder_splits(sources: list[str]) -> dict[str, str | None]:
    plain = {source: path_split(source) for source in sources}
    if any(plain.values()):
        return plain
    # Names like VisDrone2019-DET-val count only when they divide the whole dataset.
    loose = {folder: path_split(f"{folder}/", named_split) for folder in set(map(folder_of, sources))}
    whole = None not in loose.values() and len(set(loose.values())) > 1
    return {source: loose[folder_of(source)] for source in sources} if whole else plain
