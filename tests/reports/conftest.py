import json

import numpy as np
import pytest
from PIL import Image

from advsynth import Haze, Rain
from advsynth.reports.metadata import metadata_row

CLASSES = {0: "绝缘子", 7: "traffic_light", 9: "<img src=x onerror=alert(1)> | *a* [b](c)"}
EFFECTS = {
    "clear": lambda index: [],
    "haze": lambda index: [Haze(visibility_m=50 + 10 * index, airlight=(0.7, 0.8, 0.9))],
    "rain": lambda index: [Rain(rate_mm_h=5 + index)],
}


@pytest.fixture
def make_output(tmp_path):
    """Build an output folder from {split: {file name: number of objects}}. Every third object is invisible."""

    def make(splits, conditions=("clear", "haze"), **run):
        out, image_id, object_id = tmp_path / "out", 0, 0
        for split, files in splits.items():
            for condition in conditions:
                folder, rows = out / "images" / split / condition, []
                for index, (name, count) in enumerate(files.items()):
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    Image.fromarray(np.full((24, 32, 3), (200, 40, 40), np.uint8)).save(folder / name)
                    effects = [effect.to_record() for effect in EFFECTS.get(condition, EFFECTS["rain"])(index)]
                    depth = {"source": "geometry", "scale_source": "assumed"}
                    added = {"source": name, "condition": condition, "seed": 2**52, "effects": effects, "depth": depth}
                    added["transforms"] = ["Blur"] if condition == "rain" else []
                    image_id += 1
                    image = {"id": image_id, "file_name": f"{split}/{condition}/{name}", "width": 32, "height": 24}
                    annotations = []
                    for place in range(count):
                        object_id += 1
                        left = 0.01 if place % 3 == 2 else 1
                        state = {"distance_m": None, "transmission": left, "contrast": left, "occlusion": 0}
                        label = {"id": object_id, "category_id": list(CLASSES)[place % 3], "bbox": [place, 2, 8, 6]}
                        annotations.append(label | {"advsynth": state | {"visible": left == 1}})
                    rows.append(json.dumps(metadata_row(image | {"advsynth": added}, annotations, CLASSES)) + "\n")
                (folder / "metadata.jsonl").write_text("".join(rows))
        record = {
            "format_version": 1,
            "command": "advsynth generate towers --preset mixed",
            "versions": {"advsynth": "0.1.0"},
            "backend": "numba",
            "seed": 0,
            "source": {"name": "towers", "format": "coco", "images": sum(map(len, splits.values()))},
            "categories": [{"id": key, "name": name} for key, name in CLASSES.items()],
        }
        (out / "run.json").write_text(json.dumps(record | run))
        (out / "recipe.yaml").write_text(json.dumps({"conditions": {name: {} for name in conditions}}))
        return out

    return make
