import itertools
import re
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

FRACTIONS = {"train": 0.7, "val": 0.2, "test": 0.1}


def listed(sources, root=Path("/nowhere")):
    return Dataset(root, "folder", [ImageRecord(1, root / source, source) for source in sources])


def flights():
    dataset = listed(f"flight{flight}/F{flight}_{frame}.jpg" for flight in range(10) for frame in range(10))
    for record in dataset.images:
        record.extra["flight"] = record.source[6]
    return dataset


def test_fractions_seed_and_order():
    dataset = flights()
    splits = assign_splits(dataset, FRACTIONS, seed=0)
    assert Counter(splits.values()) == {"train": 70, "val": 20, "test": 10}
    dataset.images.reverse()
    assert assign_splits(dataset, FRACTIONS, seed=0) == splits != assign_splits(dataset, FRACTIONS, seed=1)
    assert set(assign_splits(dataset, None, seed=0).values()) == {"train"}


@pytest.mark.parametrize(("count", "expected"), [(1, {"train"}), (2, {"train", "val"}), (3, set(FRACTIONS))])
def test_small_datasets_fill_the_largest_splits(count, expected):
    assert set(assign_splits(listed("abc"[:count]), FRACTIONS, seed=0).values()) == expected


@pytest.mark.parametrize("group_by", ["folder", "field:flight", r"regex:/F(\d+)_"])
def test_flights_stay_together(group_by):
    splits = assign_splits(flights(), FRACTIONS, seed=3, group_by=group_by)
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
        assign_splits(flights(), FRACTIONS, seed=0, group_by=group_by)


def test_copies_of_an_image_stay_together(build):
    files = {f"{folder}/{number}.jpg": f"{number:02}" * 999 for folder in "ab" for number in range(10)}
    files |= {f"c/{number}_jpg.rf.{letter * 32}.jpg": f"{letter}{number}" for letter in "de" for number in range(10)}
    splits = assign_splits(listed(files, build(files)), FRACTIONS, seed=0)
    assert len({(source[0] == "c", source[2], split) for source, split in splits.items()}) == 20
    assert set(splits.values()) == set(FRACTIONS)


def test_existing_splits_are_kept_and_their_duplicates_reported(build):
    files = {"a": "x" * 999, "b": "x" * 999, "c": "y" + "x" * 998, "d": "z", "e": "z", "f": "w"}
    dataset = listed(files, build(files))
    for record, split in zip(dataset.images, ["train", "test", "train", "test", None, None], strict=True):
        record.split = split
    splits = assign_splits(dataset, FRACTIONS, seed=0)
    assert list(splits.values()) == ["train", "test", "train", "test", "test", "train"]
    assert duplicates_across_splits(dataset, splits) == [["a", "b"]]


def test_hold_out_takes_val_from_train_once():
    dataset = flights()
    own = {record.source: "test" if record.extra["flight"] in "89" else "train" for record in dataset.images}
    splits = hold_out(dataset, own, 0.3, seed=0)
    assert Counter(splits.values()) == {"train": 56, "val": 24, "test": 20}
    assert hold_out(dataset, splits, 0.5, seed=1) == splits


def held_out(sources, seed):
    """The held-out images by both routes, with their splits."""
    dataset = listed(sources)
    routes = assign_splits(dataset, FRACTIONS, seed=seed), hold_out(dataset, dict.fromkeys(sources, "train"), seed=seed)
    return {(at, *item) for at, splits in enumerate(routes) for item in splits.items() if item[1] != "train"}


@settings(derandomize=True, deadline=None, max_examples=100)
@given(seed=st.integers(0, 2**31), first=st.integers(0, 999), count=st.integers(19, 60), added=st.integers(1, 12))
def test_added_images_move_no_numbered_image(seed, first, count, added):
    names = [f"DJI_{number:04}.jpg" for number in range(first, first + count + added)]
    before = held_out(names[:count], seed)
    assert before <= held_out([*names, "A.jpg", f"b/{seed}.jpg"], seed)
    assert abs(sum(route == 1 for route, *_ in before) - count / 10) < 2


def test_unnumbered_images_move_only_when_borrowed_by_an_empty_split():
    names = ["".join(letters) for letters in itertools.product("abcdef", repeat=2)]
    before = [held_out(names[:30], seed) for seed in range(200)]
    moved = [(held, each) for seed, held in enumerate(before) for each in held - held_out(names, seed)]
    assert all(sum(other[::2] == each[::2] for other in held) == 1 for held, each in moved)
    assert len(moved) < 20
    assert all({each[::2] for each in held} == {(0, "val"), (0, "test"), (1, "val")} for held in before)
    assert sum(route == 1 for held in before for route, *_ in held) / 6000 == pytest.approx(0.1, abs=0.015)


def test_a_new_member_does_not_move_its_group_to_train(build):
    files = {f"f{number}/{number}_jpg.rf.{'f' * 32}.jpg": f"{number:02}" * 99 for number in range(20)}
    files |= {name.replace("f" * 32, "0" * 32): f"{text}." for name, text in files.items()}
    files |= {f"f{number}/{number}.jpg": f"{number:02}" * 99 for number in range(20)}
    root, earlier = build(files), list(files)[:20]
    for seed, group_by in itertools.product(range(5), (None, "folder")):
        before, after = (
            assign_splits(listed(each, root), FRACTIONS, seed=seed, group_by=group_by) for each in (earlier, files)
        )
        assert {name for name in earlier if after[name] == "train"} <= {
            name for name in earlier if before[name] == "train"
        }


@pytest.mark.parametrize("pattern", ["day/{}.jpg", "day/clip{}/0.jpg"], ids=["files", "folders"])
def test_a_folder_that_the_hub_would_refuse_is_spread(pattern):
    sources = [pattern.format(number) for number in range(10_050)]
    plain = output_names(listed(sources[:9_999]))
    assert all(name == source.removesuffix(".jpg") for source, name in plain.items())
    fewer, more = (output_names(listed([*each, "night/a.jpg"])) for each in (sources[:10_000], sources))
    assert fewer.items() <= more.items() and more.pop("night/a.jpg") == "night/a"
    assert all(re.fullmatch(rf"day/[0-9a-f]{{2}}/{source[4:-4]}", name) for source, name in more.items())


def test_spreading_counts_variants_and_each_split_apart():
    dataset = listed(f"{number}.jpg" for number in range(600))
    halves = {record.source: "ab"[at % 2] for at, record in enumerate(dataset.images)}
    assert not any("/" in name for name in output_names(dataset, 20, halves).values())
    for files_per_image in (20, 4000):
        folders = Counter(name.rpartition("/")[0] for name in output_names(dataset, files_per_image).values())
        assert max(folders.values()) * files_per_image < 10_000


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
        lambda image, copy: {"source": f"{image}_jpg.rf.{copy:032x}.jpg"},
        lambda image, copy: {"source": f"{image} ({copy}).jpg", "source_sha256": f"{image:064x}"},
        lambda image, copy: {"source": f"images/train/{copy}/{image}.jpg", "origin": f"{image}.jpg"},
    ],
    ids=["Roboflow's copies", "identical files", "two runs in a row"],
)
def test_an_output_is_split_again_by_its_first_source_images(made_from):
    dataset = listed(f"{image}/{copy}.jpg" for image in range(10) for copy in range(4))
    for record in dataset.images:
        record.extra["advsynth"] = made_from(int(record.source[0]), int(record.source[2]))
    splits = assign_splits(dataset, FRACTIONS, seed=0)
    assert len({(source[0], split) for source, split in splits.items()}) == 10


def test_a_misspelt_grouping_is_refused_even_with_nothing_to_divide():
    with pytest.raises(InputError, match="folder"):
        assign_splits(flights(), None, seed=0, group_by="foldre")
