import shutil

import pytest

from advsynth.errors import AdvsynthError, InputError
from advsynth.stylize.styles import read_styles


@pytest.fixture
def images(tmp_path):
    def of(*splits):
        paths = {tmp_path / f"image-{split}": split for split in splits}
        for path in paths:
            path.write_bytes(b"an image")
        return paths

    return of


def names(styles):
    return {split: {style.name for style in own} for split, own in styles.by_split.items()}


@pytest.mark.parametrize(
    ("count", "counts"),
    [
        (3, {"train": 3}),
        (2, {"test": 2}),
        (3, {"train": 1, "val": 1, "test": 1}),
        (10, {"train": 8, "val": 2}),
        (4, {"val": 2, "test": 2}),
    ],
)
def test_styles_without_splits_are_dealt_out_and_none_twice(tmp_path, write_styles, images, count, counts):
    folder = write_styles(tmp_path / "rain", [f"{index}.png" for index in range(count)])
    dealt = names(read_styles(folder, images(*counts)))
    assert {split: len(own) for split, own in dealt.items()} == counts
    assert len(set().union(*dealt.values())) == count


def test_the_folders_own_splits_hold(tmp_path, write_styles, images):
    folder = write_styles(tmp_path / "rain", ["train/a.png", "train/b.png", "test/c.png"])
    assert names(read_styles(folder, images("train"))) == {"train": {"train/a.png", "train/b.png"}}
    assert names(read_styles(folder, images("test"))) == {"test": {"test/c.png"}}
    dealt = names(read_styles(folder, images("train", "val", "test")))
    assert dealt["test"] == {"test/c.png"}
    assert sorted([*dealt["train"], *dealt["val"]]) == ["train/a.png", "train/b.png"]


@pytest.mark.parametrize(("files", "splits"), [(["a.png"], ["train", "val"]), (["test/a.png", "val/b.png"], ["train"])])
def test_a_leak_is_refused_unless_asked_for(tmp_path, write_styles, images, files, splits):
    folder = write_styles(tmp_path / "rain", files)
    with pytest.raises(InputError, match="--share-styles"):
        read_styles(folder, images(*splits))
    assert names(read_styles(folder, images(*splits), share=True)) == {split: set(files) for split in splits}


def test_copies_do_not_cross_splits(tmp_path, write_styles, images):
    folder = write_styles(tmp_path / "rain", ["train/a.png", "train/b.png", "train/c.png", "val/d.png"])
    shutil.copy(folder / "train/a.png", folder / "val/a.png")
    sources = images("train", "val")
    shutil.copy(folder / "train/b.png", tmp_path / "image-val")
    styles = read_styles(folder, sources)
    assert names(styles) == {"train": {"train/c.png"}, "val": {"val/d.png"}}
    assert styles.skipped == [f"train/{name}.png: it lies in two splits" for name in "ab"]


def test_the_seed_picks_the_style(tmp_path, write_styles, images):
    styles = read_styles(write_styles(tmp_path / "rain", ["a.png", "b.png", "c.png"]), images("train"))
    drawn = [styles.draw("train", seed).name for seed in range(30)]
    assert set(drawn) == {"a.png", "b.png", "c.png"}
    assert drawn == [styles.draw("train", seed).name for seed in range(30)]


def test_a_truncated_style_is_left_out_and_a_changed_one_stops_the_run(tmp_path, write_styles, images):
    folder = write_styles(tmp_path / "rain", ["a.png", "b.png"])
    (folder / "b.png").write_bytes((folder / "b.png").read_bytes()[:300])
    styles = read_styles(folder, images("train"))
    assert names(styles) == {"train": {"a.png"}}
    assert "b.png" in styles.skipped[0]
    write_styles(folder, ["a.png"], seed=1)
    with pytest.raises(AdvsynthError, match="changed") as raised:
        styles.draw("train", 0).read()
    assert not isinstance(raised.value, InputError)
