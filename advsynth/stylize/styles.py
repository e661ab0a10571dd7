"""The user's images of real weather, assigned to splits so that none serves two."""

import hashlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from advsynth.datasets import ImageRecord, Photo, read_dataset, read_photo
from advsynth.errors import AdvsynthError, InputError
from advsynth.files import file_hash
from advsynth.recipes import sample_seed

MAX_STYLES = 10_000
# Of styles that have no split, train gets this many for each one that another split gets.
_TRAIN_WEIGHT = 4


@dataclass(frozen=True, slots=True)
class Style:
    """One image. `name` is its path within its folder."""

    name: str
    path: Path
    sha256: str
    orientation: int

    def read(self) -> Photo:
        """Its pixels, if they are still those that the run was planned with."""
        with suppress(InputError):
            photo = read_photo(ImageRecord(0, self.path, self.name, orientation=self.orientation))
            if photo.sha256 == self.sha256:
                return photo
        raise AdvsynthError(f"the style {self.name} changed or went missing during the run; run the command again")


@dataclass(frozen=True, slots=True)
class Styles:
    """The styles of each split of the output.

    Attributes:
        licence: As the folder's own labels state it.
        skipped: Why each file that cannot be a style is left out.
    """

    by_split: dict[str, tuple[Style, ...]]
    licence: str | None
    skipped: list[str]

    def draw(self, split: str, seed: int) -> Style:
        """The style of a sample."""
        styles = self.by_split[split]
        return styles[sample_seed(seed, "style", "", 0) % len(styles)]

    def to_record(self) -> dict[str, Any]:
        """How many each split has, and a hash that changes with any of them."""
        listed = [(split, each.name, each.sha256) for split, styles in self.by_split.items() for each in styles]
        counts = {split: len(styles) for split, styles in self.by_split.items()}
        return {"by_split": counts, "sha256": hashlib.sha256(ascii(listed).encode()).hexdigest()}


def read_styles(folder: Path, images: Mapping[Path, str], *, share: bool = False) -> Styles:
    """Read every style once, and deal them out among the splits of the `images` that are to be stylised.

    A style stays in its folder's own split, or in that of the image that it is a copy of. Those with neither,
    and the train split's if need be, go to the splits that have none. With `share`, every split gets them all.
    """
    if not folder.exists():
        raise InputError(f"there are no styles at {folder}; name a folder of real weather with --styles")
    dataset = read_dataset(folder)
    if len(dataset.images) > MAX_STYLES:
        raise InputError(f"{folder} has {len(dataset.images):,} images; give at most {MAX_STYLES:,} as styles")
    skipped = [f"{problem.where}: {problem.kind}" for problem in dataset.skipped]
    styles: dict[str, Style] = {}
    homes: dict[str, set[str]] = {}
    for record in dataset.images:
        try:
            photo = read_photo(record)
        except InputError as error:
            skipped.append(str(error))
            continue
        styles.setdefault(photo.sha256, Style(record.source, record.path, photo.sha256, photo.orientation))
        homes.setdefault(photo.sha256, set()).update(filter(None, [record.split]))
    if not styles:
        raise InputError(f"none of the styles in {folder} can be read; {skipped[0]}")
    splits = sorted(set(images.values()))
    if share:
        dealt = dict.fromkeys(splits, sorted(styles))
    else:
        copies = _copies(images, styles)
        homes = {sha256: homes[sha256] | copies.get(sha256, set()) for sha256 in styles}
        dealt = _deal(homes, copies, splits)
        skipped += [f"{styles[each].name}: it lies in two splits" for each in styles if len(homes[each]) > 1]
    if lacking := [split for split in splits if not dealt[split]]:
        raise InputError(
            f"{folder} has no style to spare for the {lacking[0]} split, and one used in two splits would leak "
            "between them; add images, or allow that with --share-styles"
        )
    by_split = {split: tuple(styles[sha256] for sha256 in dealt[split]) for split in splits}
    return Styles(by_split, _licence(dataset.extra.get("licenses")), skipped)


def _deal(homes: Mapping[str, set[str]], fixed: Collection[str], splits: list[str]) -> dict[str, list[str]]:
    """Hashes by split. Their order decides, and no seed, so that runs with other seeds can be used together."""
    dealt = {split: sorted(each for each, home in homes.items() if home == {split}) for split in splits}
    free = sorted(each for each, home in homes.items() if not home)
    takers = [split for split in splits if not dealt[split]]
    if len(free) < len(takers) and dealt.get("train"):
        # Training can give styles up. Validation and test never do, even to an output that lacks them.
        free += [each for each in dealt["train"] if each not in fixed]
        dealt["train"] = [each for each in dealt["train"] if each in fixed]
        takers.append("train")
    *others, last = sorted(takers, key=lambda split: split == "train") or ["train" if "train" in splits else splits[0]]
    count = max(1, len(free) // (len(others) + (_TRAIN_WEIGHT if last == "train" else 1)))
    for split in others:
        dealt[split], free = free[:count], free[count:]
    dealt[last] += free
    return dealt


def _copies(images: Mapping[Path, str], styles: Mapping[str, Style]) -> dict[str, set[str]]:
    """By hash, the splits of the images that are also styles. Only files of a style's length are read."""
    lengths = {style.path.stat().st_size for style in styles.values()}
    found: dict[str, set[str]] = {}
    for path, split in images.items():
        if path.stat().st_size in lengths and (sha256 := file_hash(path) or "") in styles:
            found.setdefault(sha256, set()).add(split)
    return found


def _licence(stated: Any) -> str | None:
    entries = stated if isinstance(stated, list) else [stated]
    names = (each.get("name") or each.get("url") if isinstance(each, dict) else each for each in entries)
    return ", ".join(dict.fromkeys(str(name) for name in names if name)) or None
