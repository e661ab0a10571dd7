"""The card and the Croissant file, as read by the libraries that they are written for."""

import io
import json

import datasets
import mlcroissant
import pyarrow.json
import pytest

from advsynth.reports.card import update_card
from advsynth.reports.metadata import metadata_row

AWKWARD = {
    "train": {"empty.jpg": 0, "é/图 1.jpg": 3, "test 2.jpg": 1},
    "test": {"train station.jpg": 2},
}
# A folder of over 10,000 files is spread over subfolders, whose names can look like numbers.
SPREAD = {"train": {"00/a.jpg": 2, "0f/b.jpg": 0, "0f/é/c.jpg": 1}, "test": {"1e/d.jpg": 0, "e.jpg": 0}}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    return lambda out, *config: datasets.load_dataset(str(out), *config, cache_dir=str(tmp_path / "cache"))


def boxes_by_image(rows):
    return sorted((row["condition"], row["source"], row["objects"]["bbox"]) for row in rows)


def expected(files, conditions):
    boxes = {name: [[place, 2, 8, 6] for place in range(count)] for name, count in files.items()}
    return sorted((condition, name, boxes[name]) for condition in conditions for name in files)


@pytest.mark.parametrize(
    ("splits", "known_as"),
    [
        pytest.param(AWKWARD, ["train", "test"], id="awkward names"),
        pytest.param(SPREAD, ["train", "test"], id="subfolders"),
        pytest.param({"train": {"a.jpg": 2}, "test": {"b.jpg": 0}}, ["train", "test"], id="a split without objects"),
        pytest.param({"train": {"a.png": 0, "b.png": 0}}, ["train"], id="no objects at all"),
        pytest.param(
            {"all": {"a.webp": 1}, "day 1 [é]": {"b.webp": 2}, "x-y": {"c.webp": 3}, "x_y": {"d.webp": 0}},
            ["all_", "day_1__é_", "x_y_", "x_y"],
            id="odd splits",
        ),
    ],
)
def test_datasets_returns_every_row_and_box_in_its_split(make_output, load, splits, known_as):
    out = make_output(splits)
    update_card(out)
    for config, conditions in (((), ["clear", "haze"]), (("haze",), ["haze"])):
        loaded = load(out, *config)
        assert sorted(loaded) == sorted(known_as)
        for name, files in zip(known_as, splits.values(), strict=True):
            assert boxes_by_image(loaded[name]) == expected(files, conditions)
            assert all(row["image"].size == (32, 24) for row in loaded[name])


def test_a_condition_named_default_has_a_config_of_its_own(make_output, load):
    out = make_output({"train": {"a.jpg": 3}}, conditions=("default", "haze"))
    update_card(out)
    assert len(load(out)["train"]) == 2
    (row,) = load(out, "default_")["train"]
    assert row["objects"]["category"][0] == "绝缘子"
    assert row["objects"]["visible"] == [True, True, False]
    assert json.loads(row["effects"])[0]["rate_mm_h"] == 5


@pytest.mark.parametrize("splits", [AWKWARD | {"val": {"none.jpg": 0}}, SPREAD], ids=["awkward names", "subfolders"])
def test_mlcroissant_validates_and_reads_every_record(make_output, splits):
    source = {"name": "tours 图", "images": 5, "licenses": [{"name": "CC BY 4.0", "url": ""}]}
    out = make_output(splits, source=source)
    update_card(out)
    dataset = mlcroissant.Dataset(out / "croissant.json")
    assert not dataset.metadata.issues.errors
    labels = [
        (row["labels/split"].decode(), row["labels/source"].decode(), row["labels/bbox"] or [])
        for row in dataset.records("labels")
    ]
    assert sorted(labels) == sorted(
        (split, name, boxes) for split, files in splits.items() for _, name, boxes in expected(files, "ab")
    )
    assert [row["images/image"].size for row in dataset.records("images")] == [(32, 24)] * 10


def test_with_the_publication_fields_mlcroissant_misses_none_and_datasets_still_loads(make_output, load):
    def warned_of():
        issues = mlcroissant.Dataset(out / "croissant.json").metadata.issues
        assert not issues.errors
        return {name for name in ("url", "creator", "datePublished", "license") if name in " ".join(issues.warnings)}

    out = make_output({"train": {"a.jpg": 1}})
    update_card(out)
    assert warned_of() >= {"datePublished", "license"}
    stated = {"url": "https://example.org/d", "date_published": "2026-05-01", "license": "https://example.org/terms"}
    assert not update_card(out, creators="Ada: 图", organizations=["Lab"], **stated).missing
    assert not warned_of()
    read = mlcroissant.Dataset(out / "croissant.json").metadata
    assert (read.url, f"{read.date_published:%Y-%m-%d}", *read.license) == tuple(stated.values())
    assert sorted(type(each).__name__ for each in read.creators) == ["Organization", "Person"]
    assert len(load(out)["train"]) == 2


def test_a_file_name_that_is_not_utf8_leaves_the_rows_readable():
    row = metadata_row(
        {"id": 1, "file_name": "train/haze/caf_.jpg", "width": 4, "height": 4}
        | {"advsynth": {"condition": "haze", "source": "caf\udce9.jpg", "seed": 1, "effects": []}},
        [],
        {},
    )
    assert pyarrow.json.read_json(io.BytesIO(json.dumps(row).encode()))["source"].to_pylist() == ["caf?.jpg"]
