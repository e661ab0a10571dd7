"""Reading YOLO labels: boxes, polygons and pose keypoints."""

import re
from dataclasses import dataclass
from typing import Any

from advsynth.datasets.paths import folder_of
from advsynth.datasets.readers.categories import Categories, whole_number
from advsynth.datasets.readers.fit import fit_record, read_frame
from advsynth.datasets.readers.listing import bare_records, beside_labelled, label_bytes, label_lines, settle_splits
from advsynth.datasets.readers.locate import ImageIndex, report_unpaired, split_lists
from advsynth.datasets.readers.tree import Tree
from advsynth.datasets.readers.yolo_config import MAX_CLASSES, DataYaml, class_lists
from advsynth.datasets.records import Annotation, Dataset, ImageRecord, Problem
from advsynth.errors import InputError

_UNREADABLE_ROW = "unreadable label row"
_ROW_START = re.compile(rb"(?m)^\W*\d+(\.0*)?([ \t]+[-+.\deE]+){4}")
# A share this far outside 0..1 is no overshoot: it is in pixels, or it is not a coordinate.
_FURTHEST_SHARE = 1.5
# Shares are usually written with six decimals, so a box on the edge can overshoot by this much.
_ROUNDING_SHARE = 2e-6


@dataclass(slots=True)
class _Classes:
    """Class indices to category ids. labelImg writes a classes.txt in each label folder, and they may differ."""

    categories: Categories
    ids_by_folder: dict[str, dict[str, int]]

    def category_id(self, index: int, label: str) -> int:
        folder = folder_of(label)
        while folder and folder not in self.ids_by_folder:
            folder = folder_of(folder)
        ids = self.ids_by_folder.get(folder) or next(iter(self.ids_by_folder.values()), {})
        return ids[str(index)] if str(index) in ids else self.categories.undeclared(str(index), label)


def has_yolo_rows(tree: Tree, file: str) -> bool:
    """Whether a text file has a line that starts like a YOLO label."""
    return _ROW_START.search(label_bytes(tree.root, file)) is not None


def read_yolo(tree: Tree, config: DataYaml | None, orientation: str) -> Dataset:
    """The tree's YOLO dataset, already fitted to its images, since shares become pixels only with their size."""
    dataset = Dataset(tree.root, "yolo", [], extra=config.description() if config else {})
    problems = dataset.problems
    listings = config.listings(tree, problems) if config else []
    named = {config.file: config.categories()} if config else class_lists(tree)
    categories = Categories(problems)
    classes = _Classes(categories, {folder_of(file): categories.merge(each, file) for file, each in named.items()})

    pairs = ImageIndex(tree).pair([file for file in tree.with_suffix("txt") if file not in named])
    label_of = {source: label for label, sources in pairs.items() for source in sources}
    if not label_of:
        raise InputError(
            "found no YOLO label files: images/a.jpg has its labels in labels/a.txt, or in a.txt beside it"
        )
    report_unpaired([label for label in pairs if not pairs[label] and has_yolo_rows(tree, label)], problems)
    if listings:
        sources = sorted({source for listing in listings for source in listing.sources})
        unlisted = sorted(label_of.keys() - set(sources))
        problems += [Problem("labelled image in no split of data.yaml", source, lost=True) for source in unlisted]
    else:
        sources = beside_labelled(tree, label_of)
        listings = split_lists(tree, sources, problems)

    shape = config.keypoint_shape if config else None
    next_id = 1
    for record in bare_records(tree, sources):
        if frame := read_frame(record, orientation, problems):
            record.width, record.height = frame.stored if orientation == "stored" else frame.upright
            if record.source in label_of:
                _add_labels(record, tree, label_of[record.source], shape, classes, next_id, problems)
                next_id += len(record.annotations)
            else:
                problems.append(Problem("image with no label file, kept with no objects", record.source))
            fit_record(record, frame, orientation, problems)
            dataset.images.append(record)
    unreadable = [problem for problem in problems if problem.kind == _UNREADABLE_ROW]
    if len(unreadable) >= next_id:
        raise InputError(f"{unreadable[0].where} is not a YOLO label, nor are most rows: {unreadable[0].detail}")
    dataset.categories = _without_gaps(categories.by_id)
    settle_splits(dataset, listings)
    return dataset


def _without_gaps(by_id: dict[int, dict[str, Any]]) -> list[dict[str, Any]]:
    """An index that no row uses still has its place, or YOLO output would renumber the classes after it."""
    highest = max(by_id, default=-1)
    indices = sorted({*by_id, *range(highest if highest < MAX_CLASSES else 0)})
    return [by_id.get(index) or {"id": index, "name": str(index)} for index in indices]


def _add_labels(
    record: ImageRecord,
    tree: Tree,
    label: str,
    shape: tuple[int, int] | None,
    classes: _Classes,
    first_id: int,
    problems: list[Problem],
) -> None:
    for line_number, line in enumerate(label_lines(tree.root, label), 1):
        if not line or line.startswith("#"):
            continue
        try:
            index, values = _numbers(line)
            bbox, extra = _object(values, shape, record.width, record.height)
        except ValueError as error:
            problems.append(Problem(_UNREADABLE_ROW, f"{label}, line {line_number}", lost=True, detail=str(error)))
        else:
            annotation_id = first_id + len(record.annotations)
            record.annotations.append(Annotation(annotation_id, classes.category_id(index, label), bbox, extra))


def _numbers(line: str) -> tuple[int, list[float]]:
    try:
        first, *values = map(float, line.split())
    except ValueError:
        raise ValueError(f"expected numbers with decimal points and spaces between, not {line[:40]!r}") from None
    index = whole_number(first)
    if index is None or index < 0:
        raise ValueError(f"the class must be a whole number from 0, not {first:g}")
    return index, values


def _object(values: list[float], shape: tuple[int, int] | None, width: int, height: int) -> tuple[Any, dict[str, Any]]:
    """The box and the other COCO fields of one row."""
    count = len(values)
    if shape and count > 5:
        if count != 4 + shape[0] * shape[1]:
            raise ValueError(f"{count} values do not fit kpt_shape {list(shape)}")
        return _box(values, width, height), _keypoints(values[4:], shape[1], width, height)
    if count == 4:
        return _box(values, width, height), {}
    if count == 5:
        # Predictions saved with their confidence, as for pseudo-labels.
        return _box(values, width, height), {"score": values[4]}
    if count < 6 or count % 2:
        raise ValueError(f"{count} values are neither a box nor a polygon; keypoints need kpt_shape in data.yaml")
    _check_shares(values)
    xs, ys = [round(x * width, 4) for x in values[0::2]], [round(y * height, 4) for y in values[1::2]]
    area = abs(sum(xs[at - 1] * ys[at] - xs[at] * ys[at - 1] for at in range(len(xs)))) / 2
    polygon = [value for corner in zip(xs, ys, strict=True) for value in corner]
    bbox = min(xs), min(ys), round(max(xs) - min(xs), 4), round(max(ys) - min(ys), 4)
    return bbox, {"segmentation": [polygon], "area": round(area, 4)}


def _box(values: list[float], width: int, height: int) -> tuple[float, float, float, float]:
    _check_shares(values[:4])
    (x, w), (y, h) = _span(values[0], values[2], width), _span(values[1], values[3], height)
    return x, y, w, h


def _span(centre: float, extent: float, size: int) -> tuple[float, float]:
    low, high = centre - extent / 2, centre + extent / 2
    start = 0.0 if abs(low) <= _ROUNDING_SHARE else round(low * size, 4)
    end = float(size) if abs(high - 1) <= _ROUNDING_SHARE else round(high * size, 4)
    return start, round(end - start, 4)


def _keypoints(values: list[float], step: int, width: int, height: int) -> dict[str, Any]:
    _check_shares(values[0::step] + values[1::step])
    points: list[float] = []
    for start in range(0, len(values), step):
        x, y = values[start : start + 2]
        # Without a visibility column, a point at or before the corner is one that was not labelled.
        visibility = values[start + 2] if step == 3 else 2.0 * (min(x, y) >= 0 and max(x, y) > 0)
        points += [round(x * width, 4), round(y * height, 4), whole_number(visibility) or visibility or 0]
    return {"keypoints": points, "num_keypoints": sum(visibility > 0 for visibility in points[2::3])}


def _check_shares(values: list[float]) -> None:
    for value in values:
        if not abs(value) <= _FURTHEST_SHARE:
            raise ValueError(f"{value:g} is not a share of the image (0..1); keypoints need kpt_shape in data.yaml")
