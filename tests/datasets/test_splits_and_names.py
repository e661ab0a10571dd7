import unicodedata
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from advsynth.datasets import Dataset, ImageRecord
from advsynth.datasets.names import output_names
from advsynth.datasets.splits import assign_splits, duplicates_across_splits, hold_out
from advsynth.errors import InputError

SHARES = {"train": 0.7, "val": 0.2, "test": 0.1}


def listed(sources, root=Path("/nowhere")):
    return Dataset(root, "folder", [ImageRecord(1, root / source, source) for source in sources])


def flights():
    dataset = listed(f"flight{flight}/F{flight}_{frame}.jpg" for flight in range(10) for frame in range(10))
    for record in dataset.images:
        record.extra["flight"] = record.source[6]
    return dataset


def test_shares_seed_and_order():
    dataset = flights()
    splits = assign_splits(dataset, SHARES, seed=0)
    assert Counter(splits.values()) == {"train": 70, "val": 20, "test": 10}
    dataset.images.reverse()
    assert assign_splits(dataset, SHARES, seed=0) == splits != assign_splits(dataset, SHARES, seed=1)
    assert set(assign_splits(dataset, None, seed=0).values()) == {"train"}


@pytest.mark.parametrize(("count", "expected"), [(1, {"train"}), (2, {"train", "val"}), (3, set(SHARES))])
def test_small_datasets_fill_the_largest_splits(count, expected):
    assert set(assign_splits(listed("abc"[:count]), SHARES, seed=0).values()) == expected


@pytest.mark.parametrize("group_by", ["folder", "field:flight", r"regex:/F(\d+)_"])
def test_flights_stay_together(group_by):
    splits = assign_splits(flights(), SHARES, seed=3, group_by=group_by)
    assert len({(source[6], split) for source, split in splits.items()}) == 10
    assert Counter(splits.values()) == {"train": 70, "val": 20, "test": 10}


@pytest.mark.parametrize(
    ("group_by", "message"),
    [
        ("foldr", "did you mean"),
        ("field:x", "does not have"),
        ("regex:(", "pattern"),
        ("regex:z", "not match"),
        ("regex:F", "too few"),
    ],
)
def test_bad_groupings(group_by, message):
    with pytest.raises(InputError, match=message):
        assign_splits(flights(), SHARES, seed=0, group_by=group_by)


def test_copies_of_a_photograph_stay_together(build):
    files = {f"{folder}/{number}.jpg": f"{number:02}" * 999 for folder in "ab" for number in range(10)}
    files |= {f"c/{number}_jpg.rf.{letter * 32}.jpg": f"{letter}{number}" for letter in "de" for number in range(10)}
    splits = assign_splits(listed(files, build(files)), SHARES, seed=0)
    assert len({(source[0] == "c", source[2], split) for source, split in splits.items()}) == 20
    assert set(splits.values()) == set(SHARES)


def test_existing_splits_are_kept_and_their_duplicates_reported(build):
    files = {"a": "x" * 999, "b": "x" * 999, "c": "y" + "x" * 998, "d": "z", "e": "z", "f": "w"}
    dataset = listed(files, build(files))
    for record, split in zip(dataset.images, ["train", "test", "train", "test", None, None], strict=True):
        record.split = split
    splits = assign_splits(dataset, SHARES, seed=0)
    assert list(splits.values()) == ["train", "test", "train", "test", "test", "train"]
    assert duplicates_across_splits(dataset, splits) == [["a", "b"]]


def test_hold_out_takes_val_from_train_once():
    dataset = flights()
    splits = hold_out(dataset, assign_splits(dataset, {"train": 4, "test": 1}, seed=0), 0.25, seed=0)
    assert Counter(splits.values()) == {"train": 60, "val": 20, "test": 20}
    assert hold_out(dataset, splits, 0.5, seed=1) == splits


def test_names_read_like_their_sources():
    expected = {
        "0001.jpg": "0001",
        "1.jpg": "1",
        "b/1.jpg": "b/1",
        "valid/images/é/图 1.JPG": "é/图 1",
        "test/train station.jpg": "train station",
        "../../x_jpg.rf.ab.jpg": "x_jpg.rf.ab",
        "a:b/CON.png": "a_b/_CON",
    }
    assert output_names(listed(expected)) == expected


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.sets(
        st.lists(
            st.sampled_from(
                ["a", "A", "a.jpg", "a.png", "..", ".a", "images", "train", "é", "e\u0301", "a\\", "\udcff", "图" * 90]
            ),
            min_size=1,
            max_size=3,
        ).map("/".join)
    )
)
def test_names_are_unique_and_stay_inside(sources):
    names = output_names(listed(sources))
    assert len({unicodedata.normalize("NFC", name).casefold() for name in names.values()}) == len(sources)
    for name in names.values():
        parts = name.split("/")
        assert "\\" not in name and "images" not in parts[:-1]
        assert all(part and not part.startswith(".") and len(part.encode()) < 230 for part in parts)


@pytest.mark.parametrize(
    "made_from",
    [
        lambda photo, copy: {"source": f"{photo}_jpg.rf.{copy:032x}.jpg"},
        lambda photo, copy: {"source": f"{photo} ({copy}).jpg", "source_sha256": f"{photo:064x}"},
        lambda photo, copy: {"source": f"images/train/{copy}/{photo}.jpg", "origin": f"{photo}.jpg"},
    ],
    ids=["Roboflow's copies", "identical files", "two runs in a row"],
)
def test_an_output_is_split_again_by_its_first_photographs(made_from):
    dataset = listed(f"{photo}/{copy}.jpg" for photo in range(10) for copy in range(4))
    for record in dataset.images:
        record.extra["advsynth"] = made_from(int(record.source[0]), int(record.source[2]))
    splits = assign_splits(dataset, SHARES, seed=0)
    assert len({(source[0], split) for source, split in splits.items()}) == 10


def test_a_misspelt_grouping_is_refused_even_with_nothing_to_divide():
    with pytest.raises(InputError, match="folder"):
        assign_splits(flights(), None, seed=0, group_by="foldre")
