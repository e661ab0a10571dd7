import copy
import json
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import yaml
from pycocotools.coco import COCO

from advsynth.datasets import Annotation, Dataset, ImageRecord, count_problems, problem_report, read_dataset
from advsynth.datasets.coco import annotation_to_coco, coco_writer, image_to_coco
from advsynth.datasets.privacy import strip_private
from advsynth.datasets.yolo import class_index, data_yaml, label_text, yolo_layout
from advsynth.errors import InputError

CATEGORIES = [{"id": 3, "name": "no"}, {"id": 18, "name": "鸟巢: #1"}]


def one_image(annotations, categories=CATEGORIES, extra=None):
    record = ImageRecord("x", Path("a.jpg"), "a.jpg", None, 100, 40, annotations, extra or {})
    return Dataset(Path(), "coco", [record], categories)


def test_pycocotools_loads_the_stream(tmp_path):
    (record,) = one_image([Annotation("u", 3, (1, 2, 3, 4), {"note": "é"})]).images
    with coco_writer(tmp_path / "a.json", CATEGORIES, {"type": "instances"}) as add:
        add(image_to_coco(record, 1, "empty.jpg"), [])
        for number in (2, 3):
            add(
                image_to_coco(record, number, "a.jpg", {"seed": 5}),
                [annotation_to_coco(record.annotations[0], number, number)],
            )
        assert not (tmp_path / "a.json").exists()
    loaded = COCO(tmp_path / "a.json")
    assert loaded.imgs[3]["advsynth"] == {"source": "a.jpg", "source_id": "x", "seed": 5}
    assert loaded.anns[3] == {
        "id": 3,
        "image_id": 3,
        "category_id": 3,
        "bbox": [1, 2, 3, 4],
        "area": 12,
        "iscrowd": 0,
        "note": "é",
        "advsynth": {"source_id": "u"},
    }
    assert (len(loaded.imgs), len(loaded.anns), loaded.dataset["categories"], loaded.dataset["info"]) == (
        3,
        2,
        CATEGORIES,
        {},
    )


def test_an_empty_stream_is_valid_and_a_failed_one_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), coco_writer(tmp_path / "a.json", []):
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())
    with coco_writer(tmp_path / "a.json", []):
        pass
    assert json.loads((tmp_path / "a.json").read_bytes())["annotations"] == []


def test_the_stream_holds_little(tmp_path):
    tracemalloc.start()
    with coco_writer(tmp_path / "a.json", []) as add:
        for number in range(1000):
            add({"id": number}, [{"note": str(number) * 2000}])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "a.json").stat().st_size / 10


@pytest.mark.parametrize(
    ("first", "parent", "used", "index"),
    [
        ({"supercategory": "none"}, "cars", 1, {1: 0}),
        ({"supercategory": "none"}, "cars", 0, {0: 0, 1: 1}),
        ({}, None, 1, {0: 0, 1: 1}),
        ({"supercategory": "none"}, "none", 1, {0: 0, 1: 1}),
    ],
    ids=["Roboflow's parent", "a parent in use", "Label Studio", "unused but real"],
)
def test_class_zero(first, parent, used, index):
    categories = [{"id": 0, "name": "cars", **first}, {"id": 1, "name": "van", "supercategory": parent}]
    assert class_index(one_image([Annotation(1, used, (1, 1, 5, 5))], categories)) == index


@pytest.mark.parametrize("task", ["detect", "segment", "pose"])
def test_ultralytics_counts_every_box(build, task):
    loaders = pytest.importorskip("ultralytics.data.dataset")
    bboxes = [(0, 0, 100, 40), (90, 30, 10, 10), (10.5, 3.25, 0.5, 0.75)]
    annotations = [Annotation(9, 3, (1, 1, 50, 30), {"iscrowd": 1})]
    for x, y, w, h in bboxes:
        shapes = {
            "segment": {"segmentation": [[x, y, x + w, y, x, y + h]]},
            "pose": {"keypoints": [x, y, 2, 140, 0, 1]},
        }
        annotations.append(Annotation(1, 18, (x, y, w, h), shapes.get(task, {})))
    dataset = one_image(annotations)
    layout = yolo_layout(dataset)
    text = label_text(
        image_to_coco(dataset.images[0], 1, ""), [annotation_to_coco(each, 1, 1) for each in annotations], layout
    )
    files = {
        "images/train/haze/a.b.jpg": None,
        "labels/train/haze/a.b.txt": text,
        "data.yaml": data_yaml(layout, ["train"]),
    }
    root = build(files | {"images/train/haze/empty.jpg": None, "labels/train/haze/empty.txt": ""})

    data = yaml.safe_load(files["data.yaml"])
    assert (data["names"], data["category_ids"]) == ({0: "no", 1: "鸟巢: #1"}, [3, 18])
    loaded = loaders.YOLODataset(str(root / data["train"]), data=data, task=task, augment=False).labels
    assert [label["cls"].ravel().tolist() for label in loaded] == [[1, 1, 1], []]
    centres = [(x + w / 2, y + h / 2, w, h) for x, y, w, h in bboxes]
    assert loaded[0]["bboxes"] * (100, 40, 100, 40) == pytest.approx(np.array(centres), abs=1e-3)
    assert len(loaded[0]["segments"]) == (3 if task == "segment" else 0)
    assert read_dataset(root).images[0].boxes == pytest.approx(np.array(bboxes), abs=1e-3)


def test_rows_are_boxes_unless_every_object_has_more():
    outlined = Annotation(1, 3, (0, 0, 5, 5), {"segmentation": [[0, 0, 5, 0, 5, 5]], "keypoints": [1, 1, 2]})
    layout = yolo_layout(one_image([outlined, Annotation(2, 3, (0, 0, 5, 5))]))
    assert (layout.polygons, layout.keypoints) == (False, 0)


def test_positions_and_paths_are_stripped():
    harmless = {
        "url": "http://host/a/b.jpg",
        "relative": "day/a.jpg",
        "translation": "and/or",
        "platform": "long lens",
        "location": "left bank",
        "date_captured": "2021/02/23 17:28",
    }
    private = {
        "GPSLatitude": 48.1,
        "path": "/home/ann/a.jpg",
        "from": "C:\\Users\\Ann B\\a.jpg",
        "share": "\\\\nas\\ann\\a.jpg",
        "position": [48.13743, 11.57549],
        "meta": {"lat": 48, "long": 11, "files": ["file:///home/ann/a", "a"]},
        "comment": "copied from /home/ann/x at 48.13743, 11.57549 today",
    }
    pixels = {"segmentation": {"size": [40, 100], "counts": "\\\\0"}, "position": [1.2345, 2.3456]}
    annotation = Annotation(1, 3, (0, 0, 5, 5), copy.deepcopy(pixels) | {"attributes": {"gps_lon": 11.5}})
    dataset = one_image([annotation], [{"id": 3, "name": "/m/01g317"}], harmless | private)
    assert strip_private(dataset) == 11
    assert dataset.images[0].extra == harmless | {
        "meta": {"files": ["a"]},
        "comment": "copied from [removed] at [removed] today",
    }
    assert annotation.extra == pixels | {"attributes": {}}
    assert dataset.class_names == {3: "/m/01g317"}
    assert count_problems(dataset.problems) == {"GPS field removed": 6, "absolute path removed": 5}


@pytest.mark.parametrize(
    "field",
    [
        {"exif": '{"GPSLatitude": 48.137, "lon": "-11.575"}'},
        {"log": "[latitude: 48.137430] [longitude: 11.575490]"},
        {"wkt": "POINT (11.57549 48.13743)"},
        {"pos": [48.13743, 11.57549]},
        {"note": "from C:\\Users\\Ann van Berg\\pics\\a.jpg today"},
    ],
    ids=lambda field: next(iter(field)),
)
def test_positions_and_paths_inside_text_are_stripped(field):
    dataset = one_image([], extra=field | {"ground": "flat 1.2345, long grass"})
    assert strip_private(dataset)
    assert not re.search(r"48\.1|11\.5|Ann|Berg|pics", str(dataset.images[0].extra))
    assert dataset.images[0].extra["ground"] == "flat 1.2345, long grass"
    assert problem_report(dataset.problems)[0].count("a.jpg") == 1


def test_a_null_area_or_crowd_flag_is_filled_in():
    written = annotation_to_coco(Annotation(1, 3, (0, 0, 5, 4), {"area": None, "iscrowd": None, "note": None}), 1, 1)
    assert (written["area"], written["iscrowd"], written["note"]) == (20, 0, None)


def test_a_foreign_field_called_advsynth_is_named(build, coco):
    labels = coco({"a.jpg": [{"bbox": [1, 1, 5, 5], "advsynth": "yes"}]})
    with pytest.raises(InputError, match="reserved"):
        read_dataset(build({"a.jpg": None, "labels.json": labels}))


@pytest.mark.parametrize(
    ("splits", "train", "val"),
    [
        ("train valid test", "train", "valid"),
        ("training validation", "training", "validation"),
        ("train holdout test", "train", "holdout"),
        ("train test", "train", "test"),
        ("val", "val", "val"),
    ],
)
def test_yolo_validates_on_held_out_images_whatever_their_split_is_called(splits, train, val):
    data = yaml.safe_load(data_yaml(yolo_layout(one_image([])), splits.split()))
    assert (data["train"], data["val"]) == (f"images/{train}", f"images/{val}")
