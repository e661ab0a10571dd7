import shutil
from hashlib import sha256

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from advsynth.datasets import Annotation
from advsynth.datasets.listings import read_labelled
from advsynth.datasets.provenance import condition_of, source_image_of
from advsynth.depth import DepthProvider, DepthSettings
from advsynth.errors import InputError
from advsynth.pipeline.labels import move_annotations
from advsynth.training.crops import draw_window
from advsynth.training.detection.config import DataConfig
from advsynth.training.detection.examples import NO_KEYPOINTS
from advsynth.training.splits import read_splits, write_listing

STILL = {"data.zoom": [1, 1], "data.flip": 0, "data.val_share": 0}


def haze(visibility_m):
    return {"effects": [{"effect": "Haze", "visibility_m": visibility_m, "airlight": 0.8}], "plain": True}


def batch_of(task, indices, epoch=0):
    return task.examples.unpack(task.examples.collate([task.examples.load(index, epoch) for index in indices]))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.sampled_from(["native", 64, 200]), st.sampled_from([None, 48, 400]), st.integers(0, 10**6))
def test_boxes_stay_on_their_objects(size, crop, seed):
    pixels = np.zeros((90, 130, 3), np.uint8)
    pixels[20:50, 70:100] = 255
    objects = [Annotation(1, 1, (70, 20, 30, 30))]
    config = DataConfig(size=size, crop=crop, zoom=(0.6, 1.3), crop_on_objects=1)
    frame = draw_window(config, 130, 90, objects, np.random.default_rng(seed))
    shown = frame.apply(pixels)[..., 0] > 127
    (moved,) = move_annotations(objects, frame.warp, NO_KEYPOINTS)
    rows, columns = np.nonzero(shown)
    x, y, width, height = moved.bbox
    assert [x, y, x + width, y + height] == pytest.approx(
        [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1
    )
    assert max(shown.shape) <= (crop or (130 if size == "native" else size))


def test_native_crops_are_the_images_own_pixels():
    pixels = np.random.default_rng(0).integers(0, 256, (90, 130, 3), np.uint8)
    config = DataConfig(size="native", crop=32, zoom=(1, 1))
    frames = [draw_window(config, 130, 90, [], np.random.default_rng(seed)) for seed in range(20)]
    for frame in frames:
        left, top = frame.corner
        assert np.array_equal(
            frame.apply(pixels)[:, :: -1 if frame.mirrored else 1], pixels[top : top + 32, left : left + 32]
        )
    assert len({frame.corner for frame in frames}) > 15
    assert {frame.mirrored for frame in frames} == {False, True}


def test_invisible_ignored_and_crowd_objects_are_not_targets(tiny, make_shapes, make_task):
    def flag(coco):
        flags = [{"iscrowd": 1}, {"ignore": 1}, {"advsynth": {"visible": False}}, {"advsynth": {"visible": True}}]
        for label, more in zip(coco["annotations"], flags, strict=False):
            label.update(more)

    images, targets = batch_of(make_task(tiny({"data.source": make_shapes(edit=flag), **STILL})), [0, 1, 2])
    assert [target["labels"].tolist() for target in targets] == [[], [1], [0, 1]]
    x0, y0, x1, y1 = targets[1]["boxes"][0].int().tolist()
    assert (images[1, :, y0:y1, x0:x1].mean((1, 2)) * 255).tolist() == pytest.approx([30, 30, 220])
    assert images.is_contiguous(memory_format=torch.channels_last)


def test_variants_of_a_image_stay_on_one_side(make_shapes):
    def as_variants(coco):
        for index, image in enumerate(coco["images"]):
            image["advsynth"] = {"source": f"photo-{index // 2}", "condition": ["clear", "rain"][index % 2]}

    source = make_shapes(count=20, edit=as_variants)
    every, rainy = (read_splits(DataConfig(source=source, conditions=some), print) for some in ([], ["rain"]))
    assert (len(every.train.images), len(every.val.images)) == (16, 4)
    assert not set(map(source_image_of, every.train.images)) & set(map(source_image_of, every.val.images))
    assert set(map(condition_of, rainy.train.images)) == {"rain"}
    assert rainy.val.images == every.val.images


def test_another_dataset_validates_by_class_name_and_its_copies_are_not_learned(tiny, make_shapes, make_task):
    def renumber(coco):
        coco["categories"] = [{"id": 7, "name": "Red"}, {"id": 3, "name": "tree"}]
        for label in coco["annotations"]:
            label["category_id"] = 10 - label["category_id"]

    source, other = make_shapes(), make_shapes("other", count=2, seed=1, edit=renumber)
    shutil.copy(other / "images/1.png", source / "images/5.png")
    task = make_task(tiny({"data.source": source, "data.val": other}))
    assert (task.about["train_images"], task.about["val_images"]) == (5, 2)
    assert task.said == ["note: 1 training image(s) left out, since they are also validated on"]
    task.model.detect = find_by_colour
    assert task.validate()["all"]["map50_95"] == 1


@pytest.mark.parametrize(
    ("options", "changes", "message"),
    [
        ({"count": 1}, {}, "too few labelled images"),
        ({"edit": lambda coco: coco["annotations"].clear()}, {"val_share": 0}, "no labelled objects"),
        ({}, {"classes": ["rad"]}, "did you mean 'red'"),
        ({}, {"split": "test"}, "has no split test"),
    ],
)
def test_data_that_cannot_train_is_refused(options, changes, message, make_shapes):
    with pytest.raises(InputError, match=message):
        read_splits(DataConfig(source=make_shapes(**options), **changes), print)


def test_validating_on_the_training_set_itself_is_refused(shapes):
    with pytest.raises(InputError, match="every training image is also a validation image"):
        read_splits(DataConfig(source=shapes, val=shapes), print)


def find_by_colour(images):
    from advsynth.models.detector import Detections

    results = []
    for image in images:
        found = {label: np.nonzero(image[..., 2 * label] > image[..., 1] + 60.0) for label in (0, 1)}
        found = {label: [x.min(), y.min(), x.max() + 1, y.max() + 1] for label, (y, x) in found.items() if len(x)}
        boxes = torch.tensor(list(found.values()), dtype=torch.float32).reshape(-1, 4)
        results.append(Detections(boxes, torch.ones(len(found)), torch.tensor(list(found))))
    return results


def test_validation_scores_each_live_condition_and_counts_erased_objects(tiny, make_task):
    recipe = {"conditions": {"clear": {}, "thin": haze(5000), "thick": haze(2)}}
    task = make_task(tiny({"weather.recipe": recipe, **STILL}))
    task.model.detect = find_by_colour
    metrics = {name: group["recall"] for name, group in task.validate().items()}
    assert metrics == pytest.approx({"all": 2 / 3, "original": 1, "thin": 1, "thick": 0})


@pytest.mark.parametrize("render", ["workers", "device"])
@pytest.mark.parametrize(("visibility_m", "objects"), [(100, 2), (5, 0)])
def test_objects_that_live_weather_erases_are_not_targets(render, visibility_m, objects, tiny, make_task):
    weather = {"recipe": {"conditions": {"haze": haze(visibility_m)}}, "share": 1, "render": render}
    _, (target,) = batch_of(make_task(tiny({"weather": weather, **STILL})), [0])
    assert len(target["boxes"]) == objects


def test_workers_and_the_device_render_the_same_draws(tiny, make_task):
    recipe = {"conditions": {"haze": haze({"uniform": [40, 400]})}}
    tasks = [
        make_task(tiny({"weather": {"recipe": recipe, "share": 0.7, "render": at}})) for at in ("workers", "device")
    ]
    (ours, our_targets), (theirs, their_targets) = (batch_of(task, range(5)) for task in tasks)
    torch.testing.assert_close(ours, theirs, atol=2 / 255, rtol=0)
    torch.testing.assert_close(our_targets, their_targets)
    assert (ours - batch_of(make_task(tiny()), range(5))[0]).abs().mean() > 0.05
    assert not torch.equal(ours[0], batch_of(tasks[0], range(5), epoch=1)[0][0])


def test_an_albumentations_recipe_needs_no_depth(tiny, make_shapes, make_task):
    pytest.importorskip("albumentations")
    source = make_shapes()
    shutil.rmtree(source / "depth")
    recipe = {"conditions": {"negative": {"after": [{"transform": "InvertImg", "p": 1}]}}}
    plain = {"data.source": source, **STILL}
    inverted = batch_of(make_task(tiny(plain | {"weather": {"recipe": recipe, "share": 1}})), [0])[0]
    torch.testing.assert_close(inverted, 1 - batch_of(make_task(tiny(plain)), [0])[0])
    with pytest.raises(InputError, match="use --render workers"):
        make_task(tiny(plain | {"weather": {"recipe": recipe, "render": "device"}}))


def test_weather_made_from_a_validation_image_is_not_learned_nor_the_reverse(make_shapes):
    clear = make_shapes("clear", count=3)

    def made_from_clear(coco):
        coco["images"][0]["advsynth"] = {"source_sha256": sha256((clear / "images/2.png").read_bytes()).hexdigest()}

    hazy = make_shapes("hazy", count=3, seed=1, edit=made_from_clear)
    for source, val, learned in ((hazy, clear, ["2.png", "3.png"]), (clear, hazy, ["1.png", "3.png"])):
        parts = read_splits(DataConfig(source=source, val=val), print)
        assert [record.path.name for record in parts.train.images] == learned


def test_no_mosaic_joins_the_two_sides(make_shapes):
    def as_mosaics(coco):
        for index, image in enumerate(coco["images"]):
            partners = [f"photo-{(index // 2 + 1) % 10}"] * (index % 2)
            image["advsynth"] = {"source": f"photo-{index // 2}", "partners": partners}

    parts = read_splits(DataConfig(source=make_shapes(count=20, edit=as_mosaics)), print)
    train, val = (
        {name for record in side.images for name in (source_image_of(record), *record.extra["advsynth"]["partners"])}
        for side in (parts.train, parts.val)
    )
    assert (len(train), len(val), train & val) == (8, 2, set())


def test_the_list_of_validation_images_keeps_their_names_and_depth_maps(shapes, tmp_path):
    val = read_splits(DataConfig(source=shapes), print).val
    write_listing(val, tmp_path / "val.json")
    listed = read_labelled(tmp_path / "val.json", "auto")
    assert (listed.root, listed.images[0].source) == (val.root, val.images[0].source)
    assert DepthProvider(listed, DepthSettings()).describe()["source"] == "files"
