from collections import Counter
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from advsynth.datasets import Dataset, ImageRecord
from advsynth.recipes import load_recipe
from advsynth.synthesis import Options
from advsynth.synthesis.layers import FILES_AN_IMAGE
from advsynth.synthesis.plan import plan_run

FLIP = {"steps": [{"transform": "HorizontalFlip"}]}


def plan(names, recipe, limit=None):
    records = [ImageRecord(n, Path("absent", name), name, width=8, height=8) for n, name in enumerate(names)]
    dataset, recipe = Dataset(Path("absent"), "folder", records), load_recipe(recipe)
    return plan_run(dataset, recipe, Options(), "geometry", limit).tasks


def unstylized(preset):
    record = load_recipe(preset).to_record()
    return record | {"conditions": {name: each | {"stylize": None} for name, each in record["conditions"].items()}}


def photos(count):
    return [f"flight-{n // 10}/{n}.jpg" for n in range(count)]


def test_the_overnight_job_has_its_40500_images_and_clear_ones():
    conditions = Counter(output.condition for task in plan(photos(4500), "robustness") for output in task.outputs)
    assert conditions.pop("clear") == 4500 and conditions.total() == 40_500


def test_a_mix_meets_its_shares_exactly_in_each_split_whatever_the_order():
    conditions = {"a": {"share": 3, "effects": ["Haze"]}, "b": {"effects": ["Rain"]}}
    recipe = {
        "mix": True,
        "variants": 2,
        "clear_copies": True,
        "splits": {"train": 4, "val": 1},
        "conditions": conditions,
    }
    tasks = plan(photos(100), recipe)
    counts = Counter((task.split, output.condition) for task in tasks for output in task.outputs)
    assert [counts[split, name] for split in ("train", "val") for name in ("a", "b", "clear")] == [
        120,
        40,
        80,
        30,
        10,
        20,
    ]
    backwards = plan(photos(100)[::-1], recipe)
    assert {t.name: (t.split, t.outputs) for t in backwards} == {t.name: (t.split, t.outputs) for t in tasks}


def test_the_rain_paper_gets_its_proportions_and_rain_on_every_image():
    tasks = plan(photos(5322), unstylized("paper-rtdetr-rain") | {"splits": {}})
    counts = Counter(output.condition for task in tasks for output in task.outputs)
    assert counts == dict.fromkeys(("none", "analytical", "cyclegan", "style-transfer"), 21_325)


def test_groups_and_mosaic_partners_stay_inside_a_split():
    tasks = plan(photos(100), unstylized("paper-rtdetr-rain") | {"group_by": "folder"})
    split_of = {task.record.source: task.split for task in tasks}
    assert len({(task.name.partition("/")[0], task.split) for task in tasks}) == 10
    assert set(split_of.values()) == {"train", "val"}
    for task in tasks:
        assert {split_of[partner.source] for partner in task.partners} == {task.split}
        assert task.record not in task.partners


def test_a_limited_plan_is_part_of_every_larger_one_and_has_each_split():
    plans = [{task.key(): task.split for task in plan(photos(60), "paper-dcpdn", limit)} for limit in (3, 20, None)]
    assert [len(each) for each in plans] == [3, 20, 60]
    assert plans[0].keys() < plans[1].keys() < plans[2].keys()
    assert set(plans[0].values()) == {"train", "val", "test"}


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.sets(
        st.lists(st.sampled_from(["a", "A", "-v1", "-flip", "-original", "-v2"]), min_size=1, max_size=3).map("".join)
    ),
    st.booleans(),
    st.booleans(),
    st.integers(1, 2),
)
def test_no_two_outputs_share_a_file(stems, mix, copies, variants):
    recipe = {"mix": mix, "variants": variants, "conditions": {"haze": {"effects": ["Haze"]}, "none": {}}}
    recipe["augment"] = {"copies": {"flip": FLIP, "v1": FLIP} if copies else {}}
    tasks = plan([f"{stem}.{suffix}" for stem in sorted(stems) for suffix in ("jpg", "png")], recipe)
    files = [task.stem(output).lower() for task in tasks for output in task.outputs]
    assert len(set(files)) == len(files) >= 2 * len(stems)


def test_no_folder_passes_the_hubs_limit_of_files():
    recipe = {"variants": 3, "layers": True, "conditions": {"haze": {"effects": ["Haze"]}}}
    tasks = plan([f"{n}.jpg" for n in range(1000)], recipe)
    folders = Counter(task.stem(output).rpartition("/")[0] for task in tasks for output in task.outputs)
    assert folders.total() == 3000 and max(folders.values()) * FILES_AN_IMAGE < 10_000
