"""From the journal to everything but the images: COCO files, metadata, `run.json` and the card.

Records stream from the journal in the plan's order, so ids do not depend on the order of the work, and memory does
not grow with the output.
"""

import itertools
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from advsynth.datasets.coco import AddImage, coco_writer
from advsynth.datasets.yolo import data_yaml
from advsynth.files import atomic, file_hash, write_whole
from advsynth.progress import OnProgress
from advsynth.recipes import recipe_to_yaml
from advsynth.reports.card import edited_name, write_card
from advsynth.reports.metadata import METADATA_FILE, metadata_row
from advsynth.synthesis.folder import OutputFolder
from advsynth.synthesis.job import Planned
from advsynth.synthesis.journal import Row
from advsynth.synthesis.plan import digest
from advsynth.synthesis.provenance import run_record
from advsynth.synthesis.stamps import Stamps

_FINISHED = "finished.json"


@dataclass(slots=True)
class Counts:
    """What a dataset holds. Dropped labels count too. `stylized` and `not_intact` count labels by condition."""

    images: Counter[str] = field(default_factory=Counter)
    objects: int = 0
    invisible: int = 0
    scale_sources: Counter[str] = field(default_factory=Counter)
    stylized: Counter[str] = field(default_factory=Counter)
    not_intact: Counter[str] = field(default_factory=Counter)

    def add(self, split: str, row: Row) -> None:
        """Count one image."""
        added, annotations = row[0]["advsynth"], row[1]
        dropped = len(added.get("dropped", ()))
        self.images[split] += 1
        self.objects += len(annotations) + dropped
        self.invisible += sum(not each["advsynth"]["visible"] for each in annotations) + dropped
        self.scale_sources[added["depth"]["scale_source"]] += 1
        if "stylizer" in added:
            intact = [each["advsynth"]["intact"] for each in (*annotations, *added.get("dropped", ()))]
            self.stylized[added["condition"]] += len(intact)
            self.not_intact[added["condition"]] += intact.count(False)


def finish(
    folder: OutputFolder, planned: Planned, failed: Mapping[str, str], stamps: Stamps, on_progress: OnProgress
) -> tuple[dict[str, Any], Path | None]:
    """Bring the files up to date, if they are not. Returns `run.json`, and where an edited card was put aside."""
    out, record, recipe = folder.path, run_record(planned, failed), recipe_to_yaml(planned.job.recipe)

    def made_from() -> str:
        return digest([record, recipe, planned.dataset.extra, file_hash(folder.journal.path)])

    earlier, files = _finished(folder)
    if earlier == made_from() and all(stamps.holds(out / name, sha256) for name, sha256 in files.items()):
        if folder.unfinished:
            folder.tidy()
            folder.mark_finished()
        return json.loads((out / "run.json").read_bytes()), None

    # What an earlier finish wrote may not all be written again, as when a condition has lost its only image.
    folder.announce(name for name in files if name.startswith(("annotations/", "images/")))
    edited = _put_aside(out / "README.md", files.get("README.md"))
    (folder.state / _FINISHED).unlink(missing_ok=True)
    folder.journal.compact([task.record.source for task in planned.tasks if task.record.source in folder.journal])
    folder.tidy()
    counts, names = _write_labels(folder, planned, on_progress)
    write_whole(out / "recipe.yaml", recipe)
    if planned.job.yolo:
        write_whole(out / "data.yaml", data_yaml(planned.job.yolo, counts.images))
        names.append("data.yaml")
    hashes = {name: stamps.hash_of(out / name) for name in (*names, "recipe.yaml")}
    full = record | {
        "counts": {name: getattr(counts, name) for name in Counts.__slots__},
        "dropped_invisible": counts.invisible if planned.job.options.invisible == "drop" else 0,
        "files": hashes,
    }
    write_whole(out / "run.json", json.dumps(full, indent=1) + "\n")
    write_card(out)
    card = sorted(
        path.relative_to(out).as_posix() for path in (*out.glob("card/*"), *out.glob(f"images/*/{METADATA_FILE}"))
    )
    hashes = hashes | {name: stamps.hash_of(out / name) for name in ("run.json", "README.md", "croissant.json", *card)}
    write_whole(folder.state / _FINISHED, json.dumps({"made_from": made_from(), "files": hashes}, indent=1))
    folder.mark_finished()
    return full, edited


def _finished(folder: OutputFolder) -> tuple[str | None, dict[str, str]]:
    try:
        finished = json.loads((folder.state / _FINISHED).read_bytes())
        return finished["made_from"], dict(finished["files"])
    except (OSError, ValueError, LookupError, TypeError):
        return None, {}


def _put_aside(card: Path, written: str | None) -> Path | None:
    """People add to a card before they publish it, and that must outlive the card being written again."""
    found = file_hash(card)
    if written is None or found is None or found == written or not card.stat().st_size:
        return None
    return card.replace(edited_name(card, found))


def _write_labels(folder: OutputFolder, planned: Planned, on_progress: OnProgress) -> tuple[Counts, list[str]]:
    counts, names = Counts(), []
    for split, rows in itertools.groupby(_numbered_rows(folder, planned, on_progress), key=lambda pair: pair[0]):
        with ExitStack() as stack:
            files = _SplitFiles(folder.path, split, planned, stack)
            for _, row in rows:
                counts.add(split, row)
                files.add(row)
        names += sorted(files.names)
    return counts, names


def _numbered_rows(folder: OutputFolder, planned: Planned, on_progress: OnProgress) -> Iterator[tuple[str, Row]]:
    sources = [task.record.source for task in planned.tasks if task.record.source in folder.journal]
    image_ids, annotation_ids = itertools.count(1), itertools.count(1)
    for done, (head, rows) in enumerate(folder.journal.read(sources), 1):
        for image, annotations in rows:
            image["id"] = next(image_ids)
            for annotation in itertools.chain(annotations, image["advsynth"].get("dropped", ())):
                annotation["id"], annotation["image_id"] = next(annotation_ids), image["id"]
            yield planned.splits[head.source], (image, annotations)
        on_progress("writing labels", done, len(sources))


class _SplitFiles:
    """The label files of one split, open together. They take their places when `stack` closes."""

    def __init__(self, out: Path, split: str, planned: Planned, stack: ExitStack) -> None:
        self.names: list[str] = []
        self._out, self._split, self._dataset, self._stack = out, split, planned.dataset, stack
        self._class_names = planned.dataset.class_names
        self._whole = self._coco(f"annotations/{split}.json")
        self._by_condition: dict[str, tuple[AddImage, IO[bytes]]] = {}

    def add(self, row: Row) -> None:
        condition = row[0]["advsynth"]["condition"]
        if condition not in self._by_condition:
            self.names.append(name := f"images/{self._split}/{condition}/{METADATA_FILE}")
            file = self._stack.enter_context(self._stack.enter_context(atomic(self._out / name)).open("wb"))
            self._by_condition[condition] = self._coco(f"annotations/{self._split}.{condition}.json"), file
        add, metadata = self._by_condition[condition]
        self._whole(*row)
        add(*row)
        metadata.write(json.dumps(metadata_row(*row, self._class_names)).encode() + b"\n")

    def _coco(self, name: str) -> AddImage:
        self.names.append(name)
        return self._stack.enter_context(coco_writer(self._out / name, self._dataset.categories, self._dataset.extra))
