import json

import cv2
import numpy as np
import pytest
from PIL import Image

from advsynth import Camera, Depth
from advsynth.datasets import Annotation
from advsynth.datasets.masks import mask_to_rle
from advsynth.pipeline.sample import Sample

WIDTH, HEIGHT = 160, 120
CATEGORIES = [
    {"id": 0, "name": "box"},
    {"id": 3, "name": "person", "keypoints": ["nose", "left_eye", "right_eye"]},
    {"id": 7, "name": "图"},
]
# Each object is painted in a channel of its own and stands at a distance of its own, so that tests can find it.
DISTANCE_M = {0: 10.0, 3: 20.0, 7: 40.0}


def _scene(source="a.png", grey=60):
    pixels = np.full((HEIGHT, WIDTH, 3), grey, np.uint8)
    metres = np.full((HEIGHT, WIDTH), 100.0, np.float32)
    masks = np.zeros((3, HEIGHT, WIDTH), np.uint8)
    masks[0, 20:50, 10:50] = masks[1, 40:90, 64:96] = 1
    cv2.ellipse(masks[2], (128, 84), (20, 14), 0, 0, 360, 1, -1)
    for channel, (mask, distance_m) in enumerate(zip(masks > 0, DISTANCE_M.values(), strict=True)):
        pixels[mask], metres[mask] = np.eye(3)[channel] * 255, distance_m
    person = {"segmentation": [[64, 40, 96, 40, 96, 90, 64, 90]], "keypoints": [80, 60, 2, 90, 50, 2, 70, 48, 1]}
    annotations = [
        Annotation("b", 0, (10, 20, 40, 30), {"note": "kept"}),
        Annotation(11, 3, (64, 40, 32, 50), person | {"area": 1600, "num_keypoints": 3}),
        Annotation(12, 7, (108, 70, 41, 29), {"segmentation": mask_to_rle(masks[2]), "area": int(masks[2].sum())}),
    ]
    return Sample(pixels, Depth.from_metres(metres), Camera(pitch_deg=-10, height_m=2), annotations, source)


@pytest.fixture(scope="session")
def scene():
    """Builds a sample with a red box, a green polygon with keypoints and a blue RLE ellipse."""
    return _scene


@pytest.fixture(scope="session")
def categories():
    return CATEGORIES


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """COCO with depth maps: four copies of the scene to train on, and a lighter one, with a crowd, and an empty one."""
    root = tmp_path_factory.mktemp("source")
    for folder in ("annotations", "depth", "train", "val"):
        (root / folder).mkdir()
    (root / "depth/depth.yaml").write_text("unit: m")
    for split, names in {"train": ["t0", "t1", "t2", "t3"], "val": ["v0", "v1"]}.items():
        images, annotations = [], []
        for number, name in enumerate(names, 1):
            sample = _scene(grey=60 if split == "train" else 90)
            Image.fromarray(sample.pixels).save(root / split / f"{name}.png")
            np.save(root / "depth" / f"{name}.npy", sample.depth.metres)
            images.append({"id": number, "file_name": f"{name}.png", "width": WIDTH, "height": HEIGHT})
            for each in sample.annotations if name != "v1" else ():
                fields = {"id": len(annotations) + 1, "image_id": number, "category_id": each.category_id}
                crowd = int(name == "v0" and each.category_id == 7)
                annotations.append(fields | {"bbox": each.bbox, "iscrowd": crowd} | each.extra)
        coco = {"images": images, "annotations": annotations, "categories": CATEGORIES}
        (root / "annotations" / f"instances_{split}.json").write_text(json.dumps(coco))
    return root
