"""The plan of a run: for each photograph, its split and the images to make of it. Opens no pixels."""

import hashlib
import json
import random
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from advsynth.datasets import Dataset, ImageRecord
from advsynth.datasets.names import output_names
from advsynth.datasets.splits import assign_splits, hold_out
from advsynth.recipes import Recipe, sample_seed
from advsynth.recipes.values import weighted_index
from advsynth.synthesis.options import Options

# How many other photographs of its split a task carries for mosaics to draw on.
_PARTNERS = 16

_to_json = json.JSONEncoder(check_circular=False).encode


class Output(NamedTuple):
    """One image to make of a photograph.

    Attributes:
        copy: The augmented copy that it starts from; empty for the photograph itself.
        suffix: What sets its file name apart from the photograph's others in the same condition.
    """

    copy: str
    condition: str
    variant: int
    suffix: str


@dataclass(frozen=True, slots=True)
class Task:
    """Everything to make of one photograph, so that it is decoded and given its depth once."""

    record: ImageRecord
    split: str
    name: str
    outputs: tuple[Output, ...]
    partners: tuple[ImageRecord, ...] = ()

    def stem(self, output: Output) -> str:
        """The output's path under ``images``, ``labels`` and ``layers``, without an extension."""
        return f"{self.split}/{output.condition}/{self.name}{output.suffix}"

    def key(self) -> str:
        """A digest of all that the task says. Old output is kept only for a task with the same key."""
        labelled = [
            [record.source, record.id, record.width, record.height, record.orientation, record.extra]
            + [[each.id, each.category_id, each.bbox, each.extra] for each in record.annotations]
            for record in (self.record, *self.partners)
        ]
        return digest([self.split, self.name, self.outputs, labelled])


def digest(values: object) -> str:
    """A short hash of plain values."""
    return hashlib.sha256(_to_json(values).encode()).hexdigest()[:24]


def choose_splits(dataset: Dataset, recipe: Recipe, options: Options) -> dict[str, str]:
    """The split of each photograph, settled before any variant of it exists."""
    splits = assign_splits(dataset, recipe.splits, seed=options.seed, group_by=recipe.group_by)
    if options.format == "yolo" and set(splits.values()) == {"train"}:
        return hold_out(dataset, splits, seed=options.seed, group_by=recipe.group_by)
    return splits


def make_plan(
    dataset: Dataset,
    splits: Mapping[str, str],
    recipe: Recipe,
    seed: int,
    limit: int | None = None,
    *,
    mosaics: bool = False,
) -> list[Task]:
    """The tasks, split by split in the source's order.

    `limit` keeps the first photographs of each split, in proportion. They get what they get in the whole plan, so a
    trial run is a part of the full one.
    """
    names = output_names(dataset)
    by_split: dict[str, list[ImageRecord]] = defaultdict(list)
    for record in dataset.images:
        by_split[splits[record.source]].append(record)
    placed = []
    for split in sorted(by_split, key=lambda split: (split != "train", split != "val", split)):
        records = by_split[split]
        outputs = _outputs([record.source for record in records], recipe, seed)
        for index, record in enumerate(records):
            partners = _partners(records, index, seed) if mosaics else ()
            task = Task(record, split, names[record.source], outputs[record.source], partners)
            placed.append((index / len(records), task))
    kept = sorted(range(len(placed)), key=lambda at: placed[at][0])[:limit]
    return [placed[at][1] for at in sorted(kept)]


def _partners(records: list[ImageRecord], own: int, seed: int) -> tuple[ImageRecord, ...]:
    picker = random.Random(sample_seed(seed, records[own].source, "partners", 0))
    others = picker.sample(range(len(records) - 1), min(_PARTNERS, len(records) - 1))
    return tuple(records[other + (other >= own)] for other in others)


def _outputs(sources: list[str], recipe: Recipe, seed: int) -> dict[str, tuple[Output, ...]]:
    """The outputs of one split's photographs. Shares are met exactly, by ranking hashes, and not left to chance."""
    copies = {source: [""] for source in sources}
    for name, copy in recipe.augment.copies.items():
        ranked = sorted(sources, key=lambda source: sample_seed(seed, source, f"copy {name}", 0))
        for source in ranked[: round(copy.share * len(sources))]:
            copies[source].append(name)
    mixed = _mix(copies, recipe, seed) if recipe.mix else {}
    # Each variant of a condition with nothing to draw would be the same image.
    counts = {
        name: recipe.variants if condition.varies or any(recipe.steps(name)) else 1
        for name, condition in recipe.output_conditions.items()
        if not (recipe.mix and name in recipe.conditions)
    }
    # Few photographs differ in their outputs, so they share the tuples.
    shared: dict[tuple[Output, ...], tuple[Output, ...]] = {}
    outputs = {}
    for source, names in copies.items():
        made = []
        for copy_name in names:
            # Copy names hold no hyphen and every file gets a suffix, so two photographs' files never collide.
            part = f"-{copy_name or 'original'}" if recipe.augment.copies else ""
            wanted = [(name, variant, count) for name, count in counts.items() for variant in range(count)]
            if recipe.mix:
                wanted += [(mixed[source, copy_name, each], each, recipe.variants) for each in range(recipe.variants)]
            for name, variant, count in wanted:
                made.append(Output(copy_name, name, variant, f"{part}-v{variant + 1}" if count > 1 else part))
        outputs[source] = shared.setdefault(tuple(made), tuple(made))
    return outputs


def _mix(copies: Mapping[str, list[str]], recipe: Recipe, seed: int) -> dict[tuple[str, str, int], str]:
    samples = [(source, copy, each) for source in copies for copy in copies[source] for each in range(recipe.variants)]
    samples.sort(key=lambda sample: sample_seed(seed, sample[0], f"mix {sample[1]}", sample[2]))
    names, shares = list(recipe.conditions), [condition.share for condition in recipe.conditions.values()]
    return {sample: names[weighted_index(shares, (rank + 0.5) / len(samples))] for rank, sample in enumerate(samples)}
