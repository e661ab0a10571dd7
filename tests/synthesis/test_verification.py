import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from advsynth import InputError
from advsynth.datasets import read_dataset
from advsynth.reports.card import update_card
from advsynth.synthesis import rerender, verify
from advsynth.weather import effect_from_record


def forge(out, change):
    """Edit the labels and the hash that vouches for them, as a fault in advsynth itself would leave them."""
    name, run = "annotations/train.haze.json", json.loads((out / "run.json").read_bytes())
    labels = json.loads((out / name).read_bytes())
    change(labels)
    (out / name).write_text(json.dumps(labels))
    run["files"][name] = hashlib.sha256((out / name).read_bytes()).hexdigest()
    (out / "run.json").write_text(json.dumps(run))


def test_a_downloaded_copy_verifies_and_renders_again(run, source, tmp_path):
    out = run("mixed", layers=True, image_format="webp").out
    copy = shutil.copytree(out, tmp_path / "download", ignore=shutil.ignore_patterns(".advsynth"))
    verdict = verify(copy)
    assert (verdict.images, verdict.annotations, verdict.faults) == (4, 8, [])
    replays = list(rerender(copy, source))
    assert len(replays) == 4
    assert all(each.fault is None and each.data == (out / "images" / each.file_name).read_bytes() for each in replays)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda coco: coco["annotations"][0].update(bbox=[90, 0, 10, 10]), "outside the image"),
        (lambda coco: coco["annotations"][0].update(category_id=99), "unknown category 99"),
        (lambda coco: coco["annotations"][0].update(id=2), "not the only one"),
        (lambda coco: coco["annotations"][0].update(image_id=99), "belong to no image"),
        (lambda coco: coco["images"].pop(), "in no label file"),
    ],
)
def test_unsound_labels_are_faults(run, change, said):
    out = run().out
    forge(out, change)
    assert any(said in fault for fault in verify(out).faults)


def test_rendering_again_follows_the_record_and_tells_why_it_differs(run, source):
    out = run().out
    forge(out, lambda coco: coco["images"][0]["advsynth"].update(seed=5))
    np.save(source / "depth" / "photo-1.npy", np.full((64, 96), 9.0))
    shutil.copy(source / "images" / "photo-0.jpg", source / "images" / "photo-2.jpg")
    faults = [replay.fault for replay in rerender(out, source)]
    assert "renders differently" in faults[0] and "depth" in faults[1] and "not the image" in faults[2]
    assert faults[3] is None
    for name in ("train/haze/photo-3.jpg", str(out / "images/train/haze/photo-3.jpg")):
        assert [replay.file_name for replay in rerender(out, source, [name])] == ["train/haze/photo-3.jpg"]
    with pytest.raises(InputError, match="has no image"):
        list(rerender(out, source, ["photo-9.jpg"]))


@pytest.mark.parametrize(
    ("text", "said"), [(None, "unfinished"), ("{", "damaged"), ("[]", "damaged"), ('{"format_version": 2}', "upgrade")]
)
def test_a_folder_that_cannot_be_checked_says_why(run, source, text, said):
    record = run().out / "run.json"
    record.unlink() if text is None else record.write_text(text)
    with pytest.raises(InputError, match=said):
        verify(record.parent)
    with pytest.raises(InputError, match="not a dataset that advsynth wrote"):
        verify(source)


def test_a_dataset_stored_by_the_first_release_opens_whole(run, tmp_path):
    """The folder is never made again: it stands for what users have on their disks."""
    stored = shutil.copytree(Path(__file__).with_name("stored-format-1"), tmp_path / "stored")
    verdict = verify(stored)
    assert (verdict.faults, verdict.images, verdict.annotations) == ([], 1, 2)
    (record,) = read_dataset(stored).images
    assert [each.extra["advsynth"]["visible"] for each in record.annotations] == [True, False]
    assert [effect_from_record(each).to_record()["effect"] for each in record.extra["advsynth"]["effects"]] == [
        *("Overcast", "WetGround", "LensDrops", "SnowCover", "Haze", "Rain", "Snow")
    ]
    update_card(stored)
    assert run(stored / "recipe.yaml", src=stored, depth="geometry").objects == 2
