"""Splits: recognising a source's own, and making new ones that no photograph or flight straddles."""

import functools
import hashlib
import re
from collections.abc import Callable, Hashable, Mapping, Sequence

from advsynth.checks import number, unknown
from advsynth.datasets.paths import folder_of
from advsynth.datasets.paths import named_split as named_split
from advsynth.datasets.provenance import origin_of as origin_of
from advsynth.datasets.provenance import source_groups
from advsynth.datasets.records import Dataset, ImageRecord
from advsynth.errors import InputError


def assign_splits(
    dataset: Dataset, shares: Mapping[str, float] | None, *, seed: int, group_by: str | None = None
) -> dict[str, str]:
    """The split of each source image.

    A source's own splits are kept, and an image that they leave out joins its group's split or else ``train``.
    A source with none is divided by `shares`, or is all ``train`` without them.

    Args:
        group_by: What must stay together besides copies of one photograph: ``folder``, ``field:NAME`` for a field
            of the COCO image, or ``regex:PATTERN`` for the first group (or the match) in the source path.
    """
    records = dataset.images
    if group_by:
        _group_key(group_by)  # A misspelt rule is an error even where there is nothing to divide.
    if not any(record.split for record in records):
        return _divide(records, shares or {"train": 1.0}, seed, group_by)
    splits = {record.source: record.split or "train" for record in records}
    if not all(record.split for record in records):
        for group in _groups(records, group_by):
            known = next((record.split for record in group if record.split), None)
            for record in group:
                splits[record.source] = record.split or known or "train"
    return splits


def hold_out(
    dataset: Dataset, splits: Mapping[str, str], share: float = 0.1, *, seed: int, group_by: str | None = None
) -> dict[str, str]:
    """`splits` with a share of ``train`` moved to ``val``, unless there is a ``val`` or only one group to move."""
    if "val" in splits.values():
        return dict(splits)
    train = [record for record in dataset.images if splits[record.source] == "train"]
    return {**splits, **_divide(train, {"train": 1 - share, "val": share}, seed, group_by)}


def duplicates_across_splits(dataset: Dataset, splits: Mapping[str, str] | None = None) -> list[list[str]]:
    """The copies of each source image that lies in more than one split (the dataset's own, unless given)."""
    split_of = splits or {record.source: record.split or "train" for record in dataset.images}
    if len(set(split_of.values())) < 2:
        return []
    copies = ([record.source for record in group] for group in source_groups(dataset.images))
    return sorted(sources for sources in copies if len({split_of[source] for source in sources}) > 1)


def _divide(
    records: Sequence[ImageRecord], shares: Mapping[str, float], seed: int, group_by: str | None
) -> dict[str, str]:
    shares = {name: share for name, share in shares.items() if number(f"the share of {name}", share, 0) > 0}
    if not shares:
        raise InputError("at least one split needs a share above 0")
    if len(shares) == 1:
        return dict.fromkeys((record.source for record in records), next(iter(shares)))
    groups = _groups(records, group_by)
    if group_by and len(groups) < len(shares):
        raise InputError(f"grouping by {group_by!r} gives {len(groups)} group(s), too few for {len(shares)} splits")
    groups.sort(key=lambda group: hashlib.sha256(ascii((seed, min(each.source for each in group))).encode()).digest())
    room = {name: share / sum(shares.values()) * len(records) for name, share in sorted(shares.items())}
    empty = list(room)
    splits = {}
    for done, group in enumerate(groups):
        # The last groups go to splits that have none yet, however small their share.
        name = max(empty if len(groups) - done <= len(empty) else room, key=room.__getitem__)
        room[name] -= len(group)
        empty = [other for other in empty if other != name]
        splits.update({record.source: name for record in group})
    return splits


def _groups(records: Sequence[ImageRecord], group_by: str | None) -> list[list[ImageRecord]]:
    return source_groups(records, _group_key(group_by) if group_by else None)


def _group_key(group_by: str) -> Callable[[ImageRecord], Hashable]:
    kind, _, argument = group_by.partition(":")
    if kind == "folder":
        return lambda record: folder_of(record.source)
    if kind == "field":
        return functools.partial(_field, argument)
    if kind == "regex":
        try:
            return functools.partial(_matched, re.compile(argument))
        except re.error as error:
            raise InputError(f"cannot group by the pattern {argument!r}: {error}") from error
    raise unknown("grouping", group_by, ("folder", "field:NAME", "regex:PATTERN"))


def _field(name: str, record: ImageRecord) -> str:
    if record.extra.get(name) is None:
        raise InputError(f"cannot group by the field {name!r}: {record.source} does not have it")
    return str(record.extra[name])


def _matched(pattern: re.Pattern[str], record: ImageRecord) -> str:
    found = pattern.search(record.source)
    if not found:
        raise InputError(f"cannot group by the pattern {pattern.pattern!r}: {record.source} does not match it")
    return found[1 if pattern.groups else 0]
