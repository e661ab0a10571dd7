"""One source image is known as one wherever leaks are checked, and unrelated images are not."""

from dataclasses import replace
from hashlib import sha256

import pytest

from advsynth.datasets import Dataset, ImageRecord, read_dataset
from advsynth.datasets.provenance import leaking_images, lineage, source_hashes, trained_images
from advsynth.datasets.selection import select_split
from advsynth.datasets.splits import duplicates_across_splits


def copy_name(folder, name, letter):
    return f"{folder}/{name}_jpg.rf.{letter * 32}.jpg"


TRAIN, VALID = copy_name("train/images", "a", "1"), copy_name("valid/images", "a", "2")


@pytest.fixture
def export(build, jpeg):
    """A Roboflow export with copies of one image in two splits, and namesakes that are not copies."""
    names = [TRAIN, VALID, copy_name("train/images", "b", "3"), copy_name("valid/images", "c", "4")]
    names += ["train/images/0001.jpg", "valid/images/0001.jpg"]
    return build({name: jpeg(shade=20 * number) for number, name in enumerate(names)})


def weathered(dataset, tmp_path, run, partners=()):
    """What a run records of its outputs. Their files are not needed."""
    images = []
    for record in dataset.images:
        made_from = record.extra.get("advsynth", {}).get("sha256") or sha256(record.path.read_bytes()).hexdigest()
        own = sha256(f"{run}{made_from}".encode()).hexdigest()
        added = {"source": record.source, "source_sha256": made_from, "sha256": own, **lineage(record, partners)}
        source = f"images/{own}.jpg"
        images.append(ImageRecord(1, tmp_path / run / source, source, record.split, extra={"advsynth": added}))
    return Dataset(tmp_path / run, "coco", images)


def sides(dataset):
    return [select_split(dataset, split).to_dataset() for split in ("train", "val")]


def test_roboflow_copies_in_two_splits_are_one_image(export, tmp_path):
    clear = read_dataset(export)
    assert duplicates_across_splits(clear) == [[TRAIN, VALID]]
    for dataset in (clear, weathered(weathered(clear, tmp_path, "one"), tmp_path, "two")):
        train, val = sides(dataset)
        assert leaking_images(train, val) == {train.images[1].source}
        assert trained_images(val.images, source_hashes(train.images), dataset.images) == {val.images[1].source}
        assert trained_images(val.images, source_hashes(train.images, dataset.images)) == {val.images[1].source}


def test_the_split_folders_of_an_export_may_be_given_apart(export):
    train, val = read_dataset(export / "train"), read_dataset(export / "valid")
    assert leaking_images(train, val) == {TRAIN.removeprefix("train/")}
    as_stored_by_0_2_0 = {sha256((export / TRAIN).read_bytes()).hexdigest()[:16]}
    assert trained_images(val.images, as_stored_by_0_2_0) == {VALID.removeprefix("valid/")}


def test_namesakes_in_another_dataset_are_other_images(export, build, jpeg, tmp_path):
    ours = read_dataset(export)
    theirs = read_dataset(build({VALID: jpeg(shade=200), "train/images/0001.jpg": jpeg(shade=220)}))
    for train, val in ((ours, theirs), (weathered(ours, tmp_path, "one"), weathered(theirs, tmp_path, "two"))):
        assert not leaking_images(train, val)
        assert not trained_images(val.images, source_hashes(train.images))
    both = build({f"one/{TRAIN}": jpeg(shade=0), f"two/{VALID}": jpeg(shade=99)})
    assert not duplicates_across_splits(read_dataset(both))


def test_an_output_of_outputs_is_its_first_source_image(build, jpeg, tmp_path):
    chain = [read_dataset(build({"a.jpg": jpeg(shade=0), "b.jpg": jpeg(shade=99)}))]
    for run in "wxyz":
        chain.append(weathered(chain[-1], tmp_path, run))
    for one in chain:
        for other in chain:
            first = replace(other, images=other.images[:1])
            assert leaking_images(one, first) == {one.images[0].source}
            assert trained_images(one.images, source_hashes(first.images)) == {one.images[0].source}


def test_a_mosaic_shows_its_partners_through_later_runs(build, jpeg, tmp_path):
    clear = read_dataset(build({f"{name}.jpg": jpeg(shade=50 * at) for at, name in enumerate("abc")}))
    dataset = weathered(clear, tmp_path, "one")
    dataset.images[0] = weathered(clear, tmp_path, "one", partners=clear.images[1:2]).images[0]
    dataset = weathered(dataset, tmp_path, "two")
    mosaic, partner, other = dataset.images
    assert leaking_images(replace(dataset, images=[mosaic, other]), replace(dataset, images=[partner])) == {
        mosaic.source
    }
    assert trained_images([mosaic, other], source_hashes(clear.images[1:2]), dataset.images) == {mosaic.source}
    assert trained_images(clear.images, source_hashes([mosaic], dataset.images)) == {"a.jpg", "b.jpg"}
