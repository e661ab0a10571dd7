"""The label files of a dataset whose images were restored."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import Any

from advsynth.datasets import Dataset, ImageRecord
from advsynth.datasets.coco import AddImage, annotation_to_coco, coco_writer, image_to_coco
from advsynth.datasets.provenance import additions
from advsynth.datasets.yolo import data_yaml, label_text, yolo_layout
from advsynth.files import write_whole

# These name files of the source, which are not copied.
_LEFT_BEHIND = ("layers", "files")


def write_labels(
    out: Path, dataset: Dataset, files: Mapping[str, tuple[str, str, str]], enhancer: Mapping[str, Any]
) -> list[str]:
    """Write COCO for each split, and YOLO too if the source has it. Returns the names of the files.

    Args:
        files: By source, the path in `out` of each restored image, its hash, and that of the file it was restored from.
    """
    yolo = yolo_layout(dataset) if dataset.format == "yolo" or (dataset.root / "data.yaml").is_file() else None
    names: list[str] = []
    writers: dict[str, AddImage] = {}
    label_ids = itertools.count(1)
    with ExitStack() as stack:
        for number, record in enumerate((each for each in dataset.images if each.source in files), 1):
            file, sha256, source_sha256 = files[record.source]
            path = PurePosixPath(file).relative_to("images")
            image, labels = _row(record, number, path.as_posix(), label_ids)
            image["advsynth"].setdefault("source_sha256", source_sha256)
            image["advsynth"] |= {"sha256": sha256, "enhancers": [*additions(record).get("enhancers", ()), enhancer]}
            if (split := path.parts[0]) not in writers:
                names.append(f"annotations/{split}.json")
                writers[split] = stack.enter_context(coco_writer(out / names[-1], dataset.categories, dataset.extra))
            writers[split](image, labels)
            if yolo:
                names.append(f"labels/{path.with_suffix('.txt')}")
                write_whole(out / names[-1], label_text(image, labels, yolo))
    if yolo:
        names.append("data.yaml")
        write_whole(out / names[-1], data_yaml(yolo, writers))
    return names


def _row(
    record: ImageRecord, number: int, name: str, label_ids: Iterator[int]
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """What advsynth recorded of the weather stays, so that scores are still given by condition and distance."""
    kept = {key: value for key, value in additions(record).items() if key not in _LEFT_BEHIND}
    labels = [
        annotation_to_coco(each, next(label_ids), number, each.extra.get("advsynth")) for each in record.annotations
    ]
    if "dropped" in kept:
        kept["dropped"] = [each | {"id": next(label_ids), "image_id": number} for each in kept["dropped"]]
    return image_to_coco(record, number, name, kept), labels
