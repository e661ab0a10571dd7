"""Checking a finished dataset from its own files, which a downloaded copy has too."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from advsynth.errors import InputError
from advsynth.files import file_hash, is_inside
from advsynth.progress import OnProgress, quiet
from advsynth.reports.card import FORMAT_VERSION
from advsynth.runs import OutputDirectory
from advsynth.synthesis.worker import CocoRecords

_CARD = ("README.md", "croissant.json")
_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
_BOX_SLACK_PX = 0.01


@dataclass(slots=True)
class Verdict:
    """How much was checked, and one line for each fault."""

    images: int = 0
    annotations: int = 0
    files: int = 0
    faults: list[str] = field(default_factory=list)


def verify(out: str | os.PathLike[str], on_progress: OnProgress = quiet) -> Verdict:
    """Hash every file of the dataset in `out`, and check that its labels are sound.

    The card may have been edited, so it only has to be there.
    """
    out = Path(out)
    run, verdict = read_run(out), Verdict()
    if OutputDirectory(out).unfinished:
        verdict.faults.append("a run was stopped here, or is still at work")
    verdict.faults += [f"{name}: missing" for name in _CARD if not (out / name).is_file()]
    intact = {name for name, sha256 in run["files"].items() if _check_file(out, name, sha256, verdict)}
    category_ids = {category["id"] for category in run["categories"]}
    image_ids: set[int] = set()
    annotation_ids: set[int] = set()
    listed, total = set(), sum(run["counts"]["images"].values())
    for row in read_records(out, [name for name in condition_files(run) if name in intact]):
        image, added = row[0], row[0]["advsynth"]
        listed.add(name := f"images/{image['file_name']}")
        for path, sha256 in {name: added["sha256"], **added.get("files", {})}.items():
            _check_file(out, path, sha256, verdict)
        verdict.faults += [f"{name}: {fault}" for fault in _label_faults(row, category_ids, image_ids, annotation_ids)]
        verdict.images += 1
        verdict.annotations += len(row[1])
        on_progress("checking", verdict.images, total)
    if intact.issuperset(condition_files(run)):
        if verdict.images != total:
            verdict.faults.append(f"run.json counts {total:,} images, but the labels list {verdict.images:,}")
        if verdict.annotations != (labels := run["counts"]["objects"] - run["dropped_invisible"]):
            verdict.faults.append(
                f"of {labels:,} labels, {labels - verdict.annotations:,} are gone or belong to no image"
            )
        found = (path.relative_to(out).as_posix() for path in out.glob("images/**/*") if path.suffix in _IMAGE_SUFFIXES)
        verdict.faults += [f"{name}: in no label file" for name in sorted(set(found) - listed)]
    if verdict.faults:
        # Damage that left a file's size and times alone is then found by the next run too.
        OutputDirectory(out).hashes.forget()
    return verdict


def read_run(out: Path) -> dict[str, Any]:
    """The folder's `run.json`."""
    path = out / "run.json"
    if not path.is_file():
        command = OutputDirectory(out).identity().get("command", "generate")
        if command != "generate":
            raise InputError(f"{out} was written by `advsynth {command}`, which checks it when it is run again")
        stopped = OutputDirectory(out).state.is_dir()
        raise InputError(
            f"{out} holds an unfinished run; the command that began it will finish it"
            if stopped
            else f"{out} is not a dataset that advsynth wrote: it has no run.json"
        )
    try:
        run = json.loads(path.read_bytes())
        version = run["format_version"]
        whole = version != FORMAT_VERSION or run.keys() >= {"files", "counts", "categories", "dropped_invisible"}
    except (ValueError, LookupError, TypeError, AttributeError):
        whole = False
    if not whole:
        raise InputError(f"{path} is damaged; delete it, and the command that made the dataset will write it again")
    if version != FORMAT_VERSION:
        raise InputError(f"{path} has format_version {version!r}, and this advsynth reads {FORMAT_VERSION}; upgrade it")
    return run


def condition_files(run: dict[str, Any]) -> list[str]:
    """The COCO files of one split and one condition each. Together they list every image once."""
    whole = {f"annotations/{split}.json" for split in run["counts"]["images"]}
    return [name for name in run["files"] if name.startswith("annotations/") and name not in whole]


def read_records(out: Path, names: list[str]) -> Iterator[CocoRecords]:
    """Each image of these COCO files with its annotations, one file in memory at a time."""
    for name in names:
        coco = json.loads((out / name).read_bytes())
        labels: dict[int, list[dict[str, Any]]] = {}
        for annotation in coco["annotations"]:
            labels.setdefault(annotation["image_id"], []).append(annotation)
        yield from ((image, labels.get(image["id"], [])) for image in coco["images"])


def _check_file(out: Path, name: str, sha256: str, verdict: Verdict) -> bool:
    verdict.files += 1
    found = file_hash(out / name) if is_inside(name) else None
    if found != sha256:
        verdict.faults.append(f"{name}: {'changed or damaged' if found else 'missing'}")
    return found == sha256


def _label_faults(
    row: CocoRecords, category_ids: set[int], image_ids: set[int], annotation_ids: set[int]
) -> Iterator[str]:
    image, annotations = row
    if image["id"] in image_ids:
        yield f"image id {image['id']} is used twice"
    image_ids.add(image["id"])
    for annotation in annotations:
        label, (x, y, width, height) = f"annotation {annotation['id']}", annotation["bbox"]
        if annotation["id"] in annotation_ids:
            yield f"{label} is not the only one with its id"
        annotation_ids.add(annotation["id"])
        if annotation["category_id"] not in category_ids:
            yield f"{label} has the unknown category {annotation['category_id']}"
        margins = (x, y, image["width"] - x - width, image["height"] - y - height)
        if not (width > 0 and height > 0 and min(margins) >= -_BOX_SLACK_PX):
            yield f"{label} has a box that is empty or outside the image"
