"""What an output folder holds, counted in one pass over its `metadata.jsonl` files and in bounded memory."""

import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from advsynth.errors import InputError
from advsynth.reports.metadata import METADATA_FILE

CONTRAST_BINS = 20
_EXAMPLES = 12

Row = dict[str, Any]


@dataclass(slots=True)
class Folder:
    """The images of one split in one condition.

    Attributes:
        first_object_at: How many bytes into the metadata file the first object is; None if it has none.
    """

    split: str
    condition: str
    images: int = 0
    objects: int = 0
    invisible: int = 0
    suffixes: set[str] = field(default_factory=set)
    first_object_at: int | None = None

    @property
    def path(self) -> str:
        """Where it is, relative to the output folder."""
        return f"images/{self.split}/{self.condition}"


@dataclass(slots=True)
class Condition:
    """One condition over all splits.

    Attributes:
        values: For each effect and parameter, how often each value was drawn, to four digits.
        transforms: How often each Albumentations step ran.
        contrast: How many objects fall in each of `CONTRAST_BINS` equal bins of the contrast left.
        examples: A few images as (rank, folder, row). Every condition ranks photographs alike.
    """

    values: dict[tuple[str, str], Counter[float]] = field(default_factory=lambda: defaultdict(Counter))
    transforms: Counter[str] = field(default_factory=Counter)
    contrast: Counter[int] = field(default_factory=Counter)
    examples: list[tuple[tuple[bool, int], Folder, Row]] = field(default_factory=list)


@dataclass(slots=True)
class Summary:
    """Counts over a whole output.

    Attributes:
        classes: Objects by class name and split.
        invisible: Invisible objects by class name.
        depth: Images by depth source and scale source.
    """

    folders: list[Folder] = field(default_factory=list)
    conditions: dict[str, Condition] = field(default_factory=dict)
    classes: Counter[tuple[str, str]] = field(default_factory=Counter)
    invisible: Counter[str] = field(default_factory=Counter)
    depth: Counter[tuple[str, str]] = field(default_factory=Counter)

    @property
    def splits(self) -> list[str]:
        """Split names, training first."""
        return list(dict.fromkeys(folder.split for folder in self.folders))

    @property
    def images(self) -> int:
        """How many images there are."""
        return sum(folder.images for folder in self.folders)

    @property
    def objects(self) -> int:
        """How many labelled objects there are."""
        return self.classes.total()


def summarise(out: Path, condition_order: Sequence[str]) -> Summary:
    """Count the output in `out`. Conditions come in the given order."""
    found = [Folder(path.parts[-3], path.parts[-2]) for path in out.glob(f"images/*/*/{METADATA_FILE}")]
    summary = Summary()
    for name in sorted({folder.condition for folder in found}, key=lambda name: _place(name, condition_order)):
        summary.conditions[name] = Condition()
    splits = ("train", "val", "valid", "validation", "test")
    for folder in sorted(found, key=lambda f: (_place(f.split, splits), _place(f.condition, condition_order))):
        _count_file(out, folder, summary)
        if not folder.images:
            raise InputError(f"{out / folder.path / METADATA_FILE} is empty; run the command again")
        summary.folders.append(folder)
    return summary


def _place(name: str, order: Sequence[str]) -> tuple[int, str]:
    return order.index(name) if name in order else len(order), name


def _count_file(out: Path, folder: Folder, summary: Summary) -> None:
    path, offset = out / folder.path / METADATA_FILE, 0
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    _count_row(json.loads(line), folder, summary)
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise InputError(
                    f"line {number} of {path} is not as advsynth wrote it ({error!r}); run the command again"
                ) from error
            if folder.objects and folder.first_object_at is None:
                folder.first_object_at = offset
            offset += len(line)


def _count_row(row: Row, folder: Folder, summary: Summary) -> None:
    condition, objects = summary.conditions[folder.condition], row["objects"]
    erased = [name for name, visible in zip(objects["category"], objects["visible"], strict=True) if not visible]
    folder.images += 1
    folder.objects += len(objects["category"])
    folder.invisible += len(erased)
    folder.suffixes.add(row["file_name"].rpartition(".")[2])
    summary.classes.update((name, folder.split) for name in objects["category"])
    summary.invisible.update(erased)
    summary.depth[row["depth_source"], row["scale_source"]] += 1
    condition.contrast.update(min(int(left * CONTRAST_BINS), CONTRAST_BINS - 1) for left in objects["contrast"])
    condition.transforms.update(row["transforms"].split())
    for effect in json.loads(row["effects"]):
        if effect.get("depth_scale"):
            effect.pop("visibility_m", None)  # On rescaled depth it is no distance in metres.
        for name, value in effect.items():
            level = sum(value) / len(value) if name == "airlight" and isinstance(value, list) else value
            if type(level) in (int, float):
                condition.values[effect["effect"], name][float(f"{level:.4g}")] += 1

    # A hash spreads the examples over the dataset, and picks the same photographs in every condition.
    rank = (not objects["id"], zlib.crc32(row["source"].encode(errors="replace")))
    examples = condition.examples
    if len(examples) < _EXAMPLES or rank < examples[-1][0]:
        examples.append((rank, folder, row))
        examples.sort(key=lambda example: example[0])
        del examples[_EXAMPLES:]
