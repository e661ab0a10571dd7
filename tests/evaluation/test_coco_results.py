import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from advsynth.errors import InputError
from advsynth.evaluation import evaluate
from advsynth.evaluation.coco_results import parse_results


def perfect(folder, **changes):
    labels = json.loads((folder / "annotations.json").read_text())["annotations"]
    return [
        {key: label[key] for key in ("image_id", "category_id", "bbox")} | {"score": 0.9} | changes for label in labels
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_perfect_results_score_one_with_ids_from_zero_and_no_info(dataset, cli, tmp_path, encoding):
    (tmp_path / "found.json").write_text(json.dumps(perfect(dataset)), encoding=encoding)
    report = json.loads(cli("evaluate", dataset, "--predictions", "found.json", "--json").out)
    assert (report["map50"], report["map50_95"], report["speed"]) == (1, 1, None)


def test_an_empty_file_scores_zero(dataset):
    result = evaluate(dataset, predictions=[])
    assert (result.map50, result.details["images_without_detections"]) == (0, 6)


def test_the_images_are_not_needed(squares, tmp_path):
    shutil.rmtree(squares(tmp_path) / "images")
    assert evaluate(tmp_path / "annotations.json", predictions=perfect(tmp_path)).map50_95 == 1


def test_ids_that_several_splits_share_are_never_guessed(squares, tmp_path):
    root = squares(tmp_path, {"train": 4, "val": 2, "test": 1})
    with pytest.raises(InputError, match="--split"):
        evaluate(root, predictions=perfect(root / "val"))
    with pytest.raises(InputError, match="--split"):
        evaluate(root, predictions=perfect(root / "val"), split="all")
    with pytest.raises(InputError, match="image 1, which is not in the split test"):
        evaluate(root, predictions=perfect(root / "val"), split="test")
    assert evaluate(root, predictions=perfect(root / "val"), split="val").map50_95 == 1
    only_train = evaluate(root, predictions=perfect(root / "train"))
    assert (only_train.selection.split, only_train.map50_95) == ("train", 1)


def test_unique_ids_find_their_splits(squares, tmp_path):
    for first_id, split in ((0, "train"), (10, "val"), (20, "test")):
        squares(tmp_path, {split: 2}, first_id=first_id)
    for splits in (["val"], ["train", "val"]):
        result = evaluate(tmp_path, predictions=[one for split in splits for one in perfect(tmp_path / split)])
        assert (sorted(result.selection.split.split("+")), result.map50_95) == (splits, 1)
    with pytest.raises(InputError, match="no detections on any image of the split test"):
        evaluate(tmp_path, predictions=perfect(tmp_path / "val"), split="test")


def test_our_own_file_scores_the_same_even_where_ids_repeat(squares, finder, tmp_path):
    root = squares(tmp_path / "data", {"train": 3, "val": 2})
    first = evaluate(root, finder(), out=tmp_path / "out")
    again = evaluate(root, predictions=tmp_path / "out" / "predictions.json")
    assert again.scores.to_record() == first.scores.to_record()


def test_a_yolo_dataset_goes_by_file_stem(tmp_path):
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    for stem, centre in (("0002", 0.25), ("0001", 0.75), ("road", 0.5)):
        Image.new("RGB", (100, 100)).save(tmp_path / "images" / f"{stem}.png")
        (tmp_path / "labels" / f"{stem}.txt").write_text(f"0 {centre} 0.5 0.2 0.2\n")
    (tmp_path / "data.yaml").write_text("train: images\nnames: [car]\n")
    found = [
        {"image_id": key, "category_id": 1, "bbox": [x, 40, 20, 20], "score": 0.9}
        for key, x in ((2, 15), ("0001", 65), ("road", 40))
    ]
    assert evaluate(tmp_path, predictions=found, class_map={1: "car"}).map50 == 1


def test_another_numbering_of_classes_needs_a_map_and_then_only_the_map_counts(dataset, tmp_path):
    found = perfect(dataset, category_id=3) + perfect(dataset, bbox=[100, 80, 9, 9], score=1)
    with pytest.raises(InputError, match=r"category id 3.*--class-map"):
        evaluate(dataset, predictions=found)
    assert evaluate(dataset, predictions=found, class_map={"3": "square"}).map50 == 1
    (tmp_path / "old.json").write_text(json.dumps(found))
    again = evaluate(dataset, predictions=found, class_map={"3": "square"}, baseline=tmp_path / "old.json")
    assert again.details["baseline"]["map50"] == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"image_id": 77}, "image 77, which is not in the dataset"),
        ({"bbox": [1, 2, 3]}, "detection 1 of"),
        ({"bbox": [1, 2, -3, 4]}, "detection 1 of"),
        ({"score": float("nan")}, "finite score"),
        ({"category_id": "car"}, "whole category_id"),
    ],
)
def test_a_bad_detection_is_named(dataset, changes, message):
    with pytest.raises(InputError, match=message):
        evaluate(dataset, predictions=perfect(dataset, **changes))


VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3), lambda inner: st.lists(inner, max_size=4)
)
ENTRIES = st.fixed_dictionaries(
    dict.fromkeys(("image_id", "category_id", "bbox", "score"), VALUES), optional={"source": VALUES}
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(ENTRIES | VALUES, max_size=3) | VALUES)
def test_any_json_is_read_whole_or_refused(entries):
    try:
        results = parse_results(entries, "file")
    except InputError:
        return
    assert sum(len(some.scores) for some in results.images.values()) == len(entries)


def two_classes(root, ids):
    """Images 2.png and 1.png, whose COCO ids are the other way round. Only the first class is on them."""
    images, labels = [], []
    for image_id, stem in ((1, 2), (2, 1)):
        Image.new("RGB", (100, 100)).save(root / f"{stem}.png")
        images.append({"id": image_id, "file_name": f"{stem}.png", "width": 100, "height": 100})
        labels.append({"id": image_id, "image_id": image_id, "category_id": ids[0], "bbox": [30 * stem, 9, 20, 20]})
    categories = [{"id": key, "name": name} for key, name in zip(ids, ("car", "bus"), strict=True)]
    (root / "annotations.json").write_text(
        json.dumps({"images": images, "annotations": labels, "categories": categories})
    )
    return root


@pytest.mark.parametrize("ids", [(0, 1), (1, 2), (3, 8)])
def test_ultralytics_results_go_by_file_name_and_count_classes_from_one(tmp_path, ids):
    found = [
        {"image_id": stem, "file_name": f"{stem}.png", "category_id": 1, "bbox": [30 * stem, 9, 20, 20], "score": 0.9}
        for stem in (1, 2)
    ]
    assert evaluate(two_classes(tmp_path, ids), predictions=found).map50_95 == 1


def test_classes_counted_from_one_are_never_scored_as_ids_from_zero(tmp_path):
    root = two_classes(tmp_path, (0, 1))
    with pytest.raises(InputError, match=r"from 1.*--class-map 1=car,2=bus"):
        evaluate(root, predictions=perfect(root, category_id=1))
    assert evaluate(root, predictions=perfect(root)).map50 == 1
    assert evaluate(root, predictions=perfect(root, category_id=1), class_map={1: "bus"}).map50 == 0
