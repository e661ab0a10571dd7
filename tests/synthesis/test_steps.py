import numpy as np
import pytest

from advsynth import InputError
from advsynth.datasets import read_photo
from advsynth.recipes import select_conditions
from advsynth.synthesis import rerender, verify

pytest.importorskip("albumentations")

FLIP = {"transform": "HorizontalFlip", "p": 1}
HAZE = {"haze": {"plain": True, "effects": [{"effect": "Haze", "visibility_m": 100, "airlight": 0.8}]}}


@pytest.mark.parametrize("when", ["before", "after"])
def test_labels_and_depth_move_with_the_pixels(run, coco, when):
    still = run({"conditions": HAZE}, "still", image_format="png", limit=1)
    moved = run({"conditions": HAZE, "augment": {when: [FLIP]}}, image_format="png", limit=1)
    one, other = (read_photo(each.out / "images/train/haze/photo-0.png").pixels.astype(int) for each in (still, moved))
    assert np.abs(one[:, ::-1] - other).max() <= 1
    car, kite = coco(moved)["annotations"]
    assert (car["bbox"], kite["bbox"]) == ([56, 44, 30, 16], [20, 8, 16, 12])
    assert car["advsynth"]["distance_m"] < 7 and kite["advsynth"]["distance_m"] > 140
    assert coco(moved)["images"][0]["advsynth"]["transforms"] == ["HorizontalFlip"]


def test_the_rain_paper_rains_on_the_very_images_that_it_augmented(run, coco, make_source, tmp_path):
    src = make_source(tmp_path / "split", 5, ("train", "val"))
    result = run(select_conditions("paper-rtdetr-rain", ["none", "analytical"]), src=src)
    assert result.splits == {"train": 2 * (5 + 14 + 2), "val": 2 * (5 + 14 + 2)} and not result.skipped
    assert verify(result.out).faults == []
    clear, rainy = (coco(result, f"val.{name}") for name in ("none", "analytical"))
    assert [each["bbox"] for each in clear["annotations"]] == [each["bbox"] for each in rainy["annotations"]]
    assert all(image["advsynth"]["transforms"][-1] == "RandomRain" for image in rainy["images"])
    mosaics = [image for image in rainy["images"] if image["advsynth"].get("copy") == "mosaic"]
    for image in mosaics:
        added = image["advsynth"]
        assert len(set(added["partners"])) == 3 and all(name.startswith("val/") for name in added["partners"])
        origins = {each["advsynth"]["source"] for each in rainy["annotations"] if each["image_id"] == image["id"]}
        assert len(origins) > 1 and origins <= {added["source"], *added["partners"]}
    assert [replay.fault for replay in rerender(result.out, src, [each["file_name"] for each in mosaics])] == [None] * 2


def test_a_bad_partner_costs_only_itself(run, source):
    path = source / "images" / "photo-1.jpg"
    path.write_bytes(path.read_bytes()[:900])
    result = run({"conditions": HAZE, "augment": {"before": [{"transform": "Mosaic", "p": 1}]}})
    assert result.images == 3 and list(result.skipped) == ["images/photo-1.jpg"]


@pytest.mark.parametrize(
    ("augment", "said"),
    [({"before": [{"transform": "HorizontalFlop"}]}, "HorizontalFlip"), ({"after": [FLIP]}, "layers")],
)
def test_bad_steps_stop_the_run_before_it_writes(run, tmp_path, augment, said):
    with pytest.raises(InputError, match=said):
        run({"conditions": HAZE, "augment": augment}, layers=True)
    assert not (tmp_path / "out").exists()
