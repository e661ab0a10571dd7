"""The committed images, depth maps and labels agree with each other."""

import json
from collections import Counter

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image

from advsynth import Camera

SKY = 65535


@pytest.fixture(scope="module")
def coco(samples):
    return json.loads((samples / "annotations.json").read_bytes())


@pytest.fixture(scope="module")
def scenes(samples, coco):
    """Image id -> its record, RGB pixels and depth in centimetres."""
    return {
        record["id"]: (
            record,
            np.asarray(Image.open(samples / "images" / record["file_name"])),
            np.asarray(Image.open((samples / "depth" / record["file_name"]).with_suffix(".png"))),
        )
        for record in coco["images"]
    }


def mask_of(annotation, shape):
    polygons = [np.rint((np.reshape(p, (-1, 2)) - 0.5) * 16).astype(np.int32) for p in annotation["segmentation"]]
    return cv2.fillPoly(np.zeros(shape, np.uint8), polygons, 1, shift=4)


def rise_of_rays(record):
    """For each pixel, metres gained in height for each metre along the optical axis."""
    camera = Camera(**record["camera"])
    lens = camera.intrinsics(record["width"], record["height"])
    rows = (np.arange(record["height"]) + 0.5 - lens.cy) / lens.fy
    return np.tile(-(rows * camera.down[1] + camera.down[2])[:, None], record["width"])


def test_every_picture_is_listed_with_a_depth_map_and_a_licence(samples, coco, scenes):
    names = [record["file_name"].removesuffix(".jpg") for record in coco["images"]]
    pictures = [path for path in samples.rglob("*") if path.suffix in (".jpg", ".png")]
    assert len(scenes) >= 12
    assert {path.relative_to(samples).as_posix() for path in pictures} == {
        path for name in names for path in (f"images/{name}.jpg", f"depth/{name}.png")
    }
    assert sum(path.stat().st_size for path in pictures) < 4_000_000
    assert yaml.safe_load((samples / "depth/depth.yaml").read_bytes()) == {
        "format_version": 1,
        "unit": "cm",
        "sky": SKY,
    }
    licences = {licence["id"]: licence["name"] for licence in coco["licenses"]}
    for record, pixels, depth in scenes.values():
        assert pixels.shape[:2] == depth.shape == (record["height"], record["width"])
        assert depth.dtype == np.uint16
        assert depth.min() >= 100
        assert licences[record["license"]] == "Apache-2.0"


def test_every_class_is_common_and_every_image_has_a_few_objects(coco, scenes):
    assert {c["id"]: c["name"] for c in coco["categories"]} == {1: "nest", 2: "kite", 3: "balloon", 4: "rubbish"}
    per_class = Counter(annotation["category_id"] for annotation in coco["annotations"])
    per_image = Counter(annotation["image_id"] for annotation in coco["annotations"])
    assert all(per_class[category] >= 12 for category in (1, 2, 3, 4))
    assert all(2 <= per_image[image_id] <= 5 for image_id in scenes)


def test_boxes_lie_inside_their_images_and_tight_around_their_polygons(coco, scenes):
    for annotation in coco["annotations"]:
        record = scenes[annotation["image_id"]][0]
        x, y, width, height = annotation["bbox"]
        points = np.concatenate(annotation["segmentation"]).reshape(-1, 2)
        assert 0 <= x < x + width <= record["width"]
        assert 0 <= y < y + height <= record["height"]
        assert [*points.min(axis=0), *points.max(axis=0)] == pytest.approx([x, y, x + width, y + height], abs=0.5)
        assert 0.1 * width * height < annotation["area"] < width * height


def test_objects_are_compact_in_depth_and_nearer_than_their_surroundings(coco, scenes):
    for annotation in coco["annotations"]:
        depth_m = scenes[annotation["image_id"]][2] / 100
        mask = mask_of(annotation, depth_m.shape)
        around = cv2.dilate(mask, np.ones((17, 17), np.uint8)) > cv2.dilate(mask, np.ones((5, 5), np.uint8))
        near, middle = np.percentile(depth_m[mask > 0], [25, 50])
        assert 5 < middle < 46
        assert middle - near < 1.5
        assert np.percentile(depth_m[around], 75) > middle + 3


def test_sky_is_above_the_horizon_and_coloured_like_sky(scenes):
    with_sky = 0
    for record, pixels, depth in scenes.values():
        sky, rise = depth == SKY, rise_of_rays(record)
        assert sky.any() == (rise.max() > 0)
        if sky.any():
            with_sky += 1
            red, _, blue = pixels.astype(int).transpose(2, 0, 1)
            looks_like_sky = (blue > 170) & (blue > red - 12)
            assert rise[sky].min() > -0.02
            assert looks_like_sky[sky].mean() > 0.99
            assert looks_like_sky[depth < 30_000].mean() < 0.2
    assert 2 <= len(scenes) - with_sky <= 3


def test_the_recorded_camera_puts_the_nearby_ground_at_its_height_below(scenes):
    for record, _, depth in scenes.values():
        below_m = -(rise_of_rays(record) * depth / 100)[depth < 8000]
        assert np.percentile(below_m, 90) == pytest.approx(record["camera"]["height_m"], abs=3)
