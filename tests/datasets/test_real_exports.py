import json

import pytest

from advsynth.datasets import class_index, read_dataset, read_photo
from advsynth.datasets.privacy import strip_private
from advsynth.datasets.writer import annotation_to_coco

ALL = {"train", "val", "test"}


@pytest.mark.parametrize(
    ("folder", "kind", "images", "objects", "splits"),
    [
        ("exports/roboflow-coco", "coco", 4, 70, ALL),
        ("exports/roboflow-yolo", "yolo", 5, 12, ALL),
        ("exports/cvat-coco", "coco", 3, 3, {None}),
        ("exports/labelstudio-coco", "coco", 3, 13, {None}),
        ("exports/labelstudio-yolo", "yolo", 3, 13, {None}),
        ("exports/labelimg-voc", "voc", 3, 5, {None}),
        ("exports/exif-mirrored-labelled", "coco", 2, 11, {None}),
        ("coco-mini", "coco", 100, 852, {"train", "val"}),
        ("powerline", "coco", 160, 282, {None}),
        ("clear-road", "coco", 480, 6983, {None}),
        ("adverse-real", "coco", 274, 2296, {None}),
        ("depth-real/kitti-depth-a", "folder", 3, 0, {None}),
    ],
)
def test_goes_through_as_it_is(real_data, folder, kind, images, objects, splits):
    dataset = read_dataset(real_data / folder)
    assert (dataset.format, len(dataset.images), dataset.problems) == (kind, images, [])
    assert sum(len(record.annotations) for record in dataset.images) == objects
    assert {record.split for record in dataset.images} == splits
    record = dataset.images[0]
    assert read_photo(record).pixels.shape == (record.height, record.width, 3)
    assert strip_private(dataset) == (3 if kind == "voc" else 0)


def test_coco_keeps_every_field_of_both_files(real_data):
    dataset = read_dataset(real_data / "coco-mini")
    read = {
        each.id: annotation_to_coco(each, each.id, record.id)
        for record in dataset.images
        for each in record.annotations
    }
    for path in (real_data / "coco-mini/annotations").iterdir():
        for annotation in json.loads(path.read_bytes())["annotations"]:
            if "keypoints" in path.name:
                del annotation["area"]  # The two files round it differently, and the instances' value stands.
            assert annotation.items() <= read[annotation["id"]].items()
    assert sum("keypoints" in annotation for annotation in read.values()) == 99 + 127


def test_two_exports_of_one_project_agree(real_data):
    coco, yolo = (read_dataset(real_data / f"exports/labelstudio-{kind}") for kind in ("coco", "yolo"))
    assert class_index(coco) == class_index(yolo) == {index: index for index in range(5)}
    expected = {record.source: record.boxes for record in coco.images}
    for record in yolo.images:
        assert record.boxes == pytest.approx(expected[record.source], abs=1e-3)
