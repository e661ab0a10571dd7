"""One line of `metadata.jsonl`: an image and its objects, as the Hugging Face image loader takes them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

METADATA_FILE = "metadata.jsonl"

_MEASURES = ("transmission", "contrast", "occlusion")


def metadata_row(
    coco_image: Mapping[str, Any], coco_annotations: Sequence[Mapping[str, Any]], class_names: Mapping[int, str]
) -> dict[str, Any]:
    """The row for one image of the output, from its COCO records.

    The loader infers a column's type from its values and refuses files that disagree. So nothing here is null or
    sometimes an integer, and the effects, whose keys differ between weathers, are JSON text.
    """
    added = coco_image["advsynth"]
    depth = added.get("depth") or {}
    states = [annotation["advsynth"] for annotation in coco_annotations]
    return {
        "file_name": coco_image["file_name"].split("/", 2)[2],
        "image_id": coco_image["id"],
        "width": coco_image["width"],
        "height": coco_image["height"],
        "condition": added["condition"],
        "source": _unicode(added["source"]),
        "seed": added["seed"],
        "effects": json.dumps(added["effects"], separators=(",", ":")),
        "transforms": " ".join(added.get("transforms", ())),
        "stylizer": added.get("stylizer", {}).get("method", ""),
        "depth_source": depth.get("source", "none"),
        "scale_source": depth.get("scale_source", "none"),
        "objects": {
            "id": [annotation["id"] for annotation in coco_annotations],
            "bbox": [[float(value) for value in annotation["bbox"]] for annotation in coco_annotations],
            "category_id": [annotation["category_id"] for annotation in coco_annotations],
            "category": [_unicode(class_names[annotation["category_id"]]) for annotation in coco_annotations],
            "iscrowd": [bool(annotation.get("iscrowd")) for annotation in coco_annotations],
            **{measure: [float(state[measure]) for state in states] for measure in _MEASURES},
            "visible": [bool(state["visible"]) for state in states],
        },
    }


def _unicode(name: object) -> str:
    """A file's name need not be valid UTF-8, and one such name makes the loader refuse the whole dataset."""
    return str(name).encode(errors="replace").decode()
