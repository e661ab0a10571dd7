"""Writing YOLO: the class index map, label text and data.yaml."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from advsynth.datasets.masks import polygons_of
from advsynth.datasets.paths import named_split
from advsynth.datasets.records import Dataset, class_index

# A recipe may call its splits anything. One of no known kind comes between `val` and `test`.
_STAND_INS: dict[str | None, int] = {"val": 0, "test": 2, "train": 3}


@dataclass(frozen=True, slots=True)
class YoloLayout:
    """What every label file of one dataset has in common.

    Attributes:
        index: Class index by category id.
        names: Class name by index.
        polygons: Whether rows are polygons and not boxes.
        keypoints: How many keypoints follow each box.
        flip_idx: Which keypoint each becomes in a mirror image, if the source says.
    """

    index: dict[int, int]
    names: list[str]
    polygons: bool = False
    keypoints: int = 0
    flip_idx: list[int] | None = None

    def label_paths(self, file_name: str) -> list[str]:
        """The one label file of the image at ``images/<file_name>``."""
        return [f"labels/{file_name.rpartition('.')[0]}.txt"]

    def image_files(self, image: Mapping[str, Any], annotations: Iterable[Mapping[str, Any]]) -> dict[str, bytes]:
        """The label file of a COCO image and its annotations, by path. It is empty where there are no objects."""
        return {self.label_paths(image["file_name"])[0]: label_text(image, annotations, self).encode()}

    def dataset_files(self, splits: Iterable[str]) -> dict[str, bytes]:
        """data.yaml, by path."""
        return {"data.yaml": data_yaml(self, splits).encode()}


def yolo_layout(dataset: Dataset) -> YoloLayout:
    """The richest rows that every object can fill, since YOLO cannot mix them: keypoints, one polygon, or a box."""
    index, class_names = class_index(dataset), dataset.class_names
    names = [class_names[category_id] for category_id in index]
    objects = [each.extra for record in dataset.images for each in record.annotations if has_row(each.extra)]
    counts = {len(extra.get("keypoints") or ()) // 3 for extra in objects}
    if len(counts) == 1 and 0 not in counts:
        flips = (category["flip_idx"] for category in dataset.categories if "flip_idx" in category)
        return YoloLayout(index, names, keypoints=counts.pop(), flip_idx=next(flips, None))
    outlined = bool(objects) and all(len(polygons_of(extra.get("segmentation"))) == 1 for extra in objects)
    return YoloLayout(index, names, polygons=outlined)


def has_row(annotation: Mapping[str, Any]) -> bool:
    """YOLO cannot mark a region as a crowd or as ignored, and would learn it as one object, so those get no row."""
    return not (annotation.get("iscrowd") or annotation.get("ignore"))


def label_text(image: Mapping[str, Any], annotations: Iterable[Mapping[str, Any]], layout: YoloLayout) -> str:
    """The label file of a COCO image and its COCO annotations; empty where there are no objects."""
    size = image["width"], image["height"]
    return "".join(_row(annotation, size, layout) for annotation in annotations if has_row(annotation))


def validation_split(splits: Collection[str]) -> str:
    """The split that data.yaml's `val` points at. Ultralytics demands one, so a stand-in is the best that there is."""
    return min(splits, key=lambda split: (split != "val", _STAND_INS.get(named_split(split), 1), split))


def data_yaml(layout: YoloLayout, splits: Iterable[str]) -> str:
    """data.yaml for the folder that holds ``images/<split>``. It has no `path`, so that the folder can move."""
    folders = {split: f"images/{split}" for split in splits}
    # Ultralytics demands `train` even to validate.
    val = folders[validation_split(folders)]
    train = next((folder for split, folder in folders.items() if named_split(split) == "train"), val)
    content: dict[str, Any] = {"train": train, "val": val, **folders}
    content["names"] = dict(enumerate(layout.names))
    content["category_ids"] = list(layout.index)
    if layout.keypoints:
        content["kpt_shape"] = [layout.keypoints, 3]
    if layout.flip_idx:
        content["flip_idx"] = layout.flip_idx
    return yaml.safe_dump(content, allow_unicode=True, sort_keys=False)


def _row(annotation: Mapping[str, Any], size: tuple[int, int], layout: YoloLayout) -> str:
    x, y, w, h = annotation["bbox"]
    points = polygons_of(annotation["segmentation"])[0] if layout.polygons else (x + w / 2, y + h / 2, w, h)
    cells = [str(layout.index[annotation["category_id"]]), *_shares(points, size)]
    for start in range(0, 3 * layout.keypoints, 3):
        x, y, visibility = annotation["keypoints"][start : start + 3]
        inside = 0 <= x <= size[0] and 0 <= y <= size[1]
        cells += [*_shares((x, y), size), f"{visibility:g}"] if inside else ["0", "0", "0"]
    return " ".join(cells) + "\n"


def _shares(values: Sequence[float], size: tuple[int, int]) -> list[str]:
    # Ultralytics drops the whole image for one value outside 0..1.
    return [f"{min(max(value / size[at % 2], 0), 1):.7f}" for at, value in enumerate(values)]
