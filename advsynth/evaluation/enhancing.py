"""`enhance`: restore the images of a dataset, keep its labels, and score them against their clear pairs."""

import hashlib
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from advsynth import __version__
from advsynth.datasets import Dataset, ImageRecord, Photo, count_problems, encode_image, read_dataset, read_photo
from advsynth.datasets.names import output_names
from advsynth.datasets.privacy import strip_private
from advsynth.datasets.provenance import clear_pairs, condition_of
from advsynth.datasets.selection import EVERY_SPLIT, PathLike, Selection, choose_split, narrow
from advsynth.errors import InputError, OutputError
from advsynth.evaluation.enhanced_labels import write_labels
from advsynth.evaluation.folders import FORMAT_VERSION
from advsynth.evaluation.leakage import learned_images
from advsynth.evaluation.predictors.enhancers import ImageEnhancer, load_enhancer
from advsynth.evaluation.quality import compare, mean_by_condition
from advsynth.evaluation.running import ahead
from advsynth.files import write_whole
from advsynth.progress import OnProgress, quiet
from advsynth.synthesis.folder import OutputFolder
from advsynth.synthesis.journal import Head, journal_line
from advsynth.synthesis.options import Options
from advsynth.synthesis.stamps import Stamps
from advsynth.synthesis.writing import cannot_write

DEFAULT_OUT = Path("advsynth-enhanced")
REPORT_FILE = "enhance.json"

_READ_AHEAD = 2
_LABELS_FILE = "labels.json"  # in the hidden folder: the label files that the last run wrote


@dataclass(frozen=True, slots=True)
class Enhanced:
    """A finished run.

    Attributes:
        report: What ``enhance.json`` holds. Its ``quality`` is by condition, and empty without clear pairs.
        reused: How many images an earlier run into the same folder had already restored.
    """

    out: Path
    report: Mapping[str, Any]
    reused: int


@dataclass(frozen=True, slots=True)
class _Item:
    """An image, its clear pair if it has one, and its place in the output."""

    record: ImageRecord
    clear: ImageRecord | None
    file: str


def enhance(
    src: PathLike,
    model: Any,
    out: PathLike = DEFAULT_OUT,
    *,
    clear: PathLike | None = None,
    split: str = EVERY_SPLIT,
    conditions: Iterable[str] | None = None,
    limit: int | None = None,
    include_trained: bool = False,
    image_format: str = "jpg",
    orientation: str = "auto",
    overwrite: bool = False,
    device: str = "auto",
    on_progress: OnProgress = quiet,
) -> Enhanced:
    """Write a restored copy of a dataset. Called again on the same folder, it does only what is missing or changed.

    An image that cannot be read is left out, and named under ``skipped``.

    Args:
        model: Anything that `load_enhancer` takes.
        clear: The same photographs without weather, matched by name. By default, the dataset's own clear copies.
        split, conditions, limit: Restore only these, and at most this many photographs.
        include_trained: Also score the photographs that a checkpoint was trained on. They are always restored.
        overwrite: Replace the output of another `enhance`. No other folder is ever replaced.
    """
    image_format = Options(image_format=image_format).image_format
    folder = OutputFolder(Path(out).expanduser())
    dataset = read_dataset(Path(src).expanduser(), orientation=orientation)
    originals = read_dataset(Path(clear).expanduser(), orientation=orientation).images if clear else []
    _check_folder(folder, [*dataset.images, *originals])
    chosen = narrow(choose_split(dataset, split), conditions, limit)
    wanted = {record.source for record in chosen.images}
    pairs = clear_pairs(dataset.images, dataset.images, originals)
    if clear and not wanted & pairs.keys():
        raise InputError(f"no image in {clear} has the name and the size of one in {src}")
    enhancer = load_enhancer(model, device)
    about = enhancer.describe()
    identity = {"command": "enhance", "enhancer": about["revision"], "image format": image_format}
    strip_private(dataset)
    names = output_names(dataset)
    items = [
        _Item(each, pairs.get(each.source), f"images/{each.split or 'train'}/{names[each.source]}.{image_format}")
        for each in dataset.images
    ]

    with folder.locked():
        # What an earlier run restored and is now out of date is redone, even outside this run's choice.
        wanted |= _begin(folder, identity, items, {each.where for each in dataset.skipped}, overwrite)
        left = [item for item in items if item.record.source in wanted and item.record.source not in folder.journal]
        try:
            skipped = _restore_all(left, enhancer, folder, image_format, on_progress)
            done = [item for item in items if item.record.source in folder.journal]
            if not done:
                raise InputError(f"none of the {len(left)} images can be used: {': '.join(skipped[0].values())}")
            paired = Selection(dataset, split, [item.record for item in done if item.clear])
            unscored = set() if include_trained else learned_images(paired, enhancer.trained_on, model)
            report = _finish(folder, dataset, done, unscored, about, chosen.skipped() + skipped)
        except OSError as error:
            raise cannot_write(folder.path, error) from error
    return Enhanced(folder.path, report, len(wanted) - len(left))


def _check_folder(folder: OutputFolder, inputs: Sequence[ImageRecord]) -> None:
    out = folder.path.resolve()
    if any(parent.resolve().is_relative_to(out) for parent in {record.path.parent for record in inputs}):
        raise OutputError(f"{folder.path} holds the images that are being read; choose another --out")
    folder.check_ours()
    held = folder.identity()
    if held.get("command") != "enhance" and (held or folder.has_images):
        raise OutputError(f"{folder.path} holds a dataset that `advsynth enhance` did not write; choose another --out")


def _begin(
    folder: OutputFolder, identity: Mapping[str, Any], items: Sequence[_Item], unreadable: set[str], overwrite: bool
) -> set[str]:
    """Leave in the journal only what is still right, and no labels until the run ends. Returns the sources to redo."""
    _check_folder(folder, ())
    stamps, by_source = Stamps(folder.path), {item.record.source: item for item in items}
    if not overwrite:
        folder.check_identity(identity)
    if overwrite or folder.identity() != identity:
        folder.start_afresh(identity)
    folder.journal.scan()
    heads = list(folder.journal.heads())
    # A source is known by its images, so it may move, and the results of one never make way for another's.
    if gone := [head.source for head in heads if head.source not in by_source and head.source not in unreadable]:
        raise folder.other_run(f"it has {gone[0]}, which this source lacks")
    read = [
        (by_source[head.source].record.path, head.inputs[head.source][0]) for head in heads if head.source in by_source
    ]
    if read and not any(itertools.starmap(stamps.holds, read)):
        raise folder.other_run("it was made from other images")
    folder.announce(())
    listing = folder.state / _LABELS_FILE
    folder.remove([REPORT_FILE, *(json.loads(listing.read_bytes()) if listing.exists() else ())])
    for head in heads:
        item = by_source.get(head.source)
        if not item or head.key != _key(item) or not _unchanged(item, head, folder, stamps):
            folder.announce(head.files)
            folder.journal.discard(head.source)
    return {head.source for head in heads if head.source in by_source and head.source not in folder.journal}


def _key(item: _Item) -> str:
    return json.dumps([item.file, item.record.orientation, item.clear and item.clear.source])


def _unchanged(item: _Item, head: Head, folder: OutputFolder, stamps: Stamps) -> bool:
    paths = [folder.path / item.file, item.record.path, *([item.clear.path] if item.clear else [])]
    return all(map(stamps.holds, paths, [head.files[item.file], *head.inputs[head.source]]))


def _restore_all(
    items: Sequence[_Item], enhancer: ImageEnhancer, folder: OutputFolder, image_format: str, on_progress: OnProgress
) -> list[dict[str, str]]:
    """Files are read, and results scored and written, on other threads while the enhancer runs."""
    skipped: list[dict[str, str]] = []
    folder.announce(item.file for item in items)

    def load(item: _Item) -> list[Photo] | InputError:
        try:
            return [read_photo(record) for record in (item.record, item.clear) if record]
        except InputError as error:
            return error

    def write(job: tuple[_Item, list[Photo], Any]) -> tuple[str, bytes]:
        item, photos, restored = job
        data = encode_image(restored, image_format)
        write_whole(folder.path / item.file, data)
        source, hashes = item.record.source, [photo.sha256 for photo in photos]
        head = Head(source, _key(item), {source: hashes}, {item.file: hashlib.sha256(data).hexdigest()})
        figures = compare(photos[0].pixels, restored, photos[1].pixels) if item.clear else {}
        return source, journal_line(head, [(figures, [])])

    def restored() -> Iterable[tuple[_Item, list[Photo], Any]]:
        for item, photos in zip(items, ahead(load, items, _READ_AHEAD), strict=True):
            if isinstance(photos, InputError):
                source = item.record.source
                skipped.append({"source": source, "reason": str(photos).removeprefix(f"{source}: ")})
            else:
                yield item, photos, enhancer(photos[0].pixels)

    on_progress("enhancing", 0, len(items))
    for count, written in enumerate(ahead(write, restored(), _READ_AHEAD), 1):
        folder.journal.append(*written)
        on_progress("enhancing", count + len(skipped), len(items))
    return skipped


def _finish(
    folder: OutputFolder,
    dataset: Dataset,
    done: Sequence[_Item],
    unscored: set[str],
    about: Mapping[str, Any],
    skipped: Sequence[Mapping[str, str]],
) -> dict[str, Any]:
    sources = [item.record.source for item in done]
    folder.journal.compact(sources)
    folder.tidy()
    files, compared = {}, []
    for item, (head, rows) in zip(done, folder.journal.read(sources), strict=True):
        files[item.record.source] = item.file, head.files[item.file], head.inputs[head.source][0]
        if item.clear and item.record.source not in unscored:
            compared.append((condition_of(item.record), rows[0][0]))
    write_whole(folder.state / _LABELS_FILE, json.dumps(write_labels(folder.path, dataset, files, about)))
    report = {
        "format_version": FORMAT_VERSION,
        "advsynth": __version__,
        "enhancer": about,
        "images": len(done),
        "paired_images": len(compared),
        "left_out_as_trained": len(unscored),
        "quality": mean_by_condition(compared),
        "problems": count_problems(dataset.problems),
        "skipped": list(skipped),
    }
    write_whole(folder.path / REPORT_FILE, json.dumps(report, indent=1) + "\n")
    folder.mark_finished()
    return report
