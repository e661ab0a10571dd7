"""A dataset's photographs as samples, held so that forked workers share them."""

import pickle
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from advsynth.datasets import Dataset, ImageRecord, read_photo
from advsynth.depth import DepthProvider
from advsynth.errors import InputError
from advsynth.pipeline.sample import Sample
from advsynth.scene import Camera, Depth


class Photos:
    """Loads each record with its depth; with no provider, the depth is all sky.

    The records lie in one array of bytes. As Python objects, every one that a forked worker touched would be copied
    into it, and memory would climb through the epoch.
    """

    def __init__(self, records: Sequence[ImageRecord], provider: DepthProvider | None) -> None:
        packed = [pickle.dumps(record) for record in records]
        self._bytes = np.frombuffer(b"".join(packed), np.uint8)
        self._starts = np.cumsum([0, *map(len, packed)])
        self._splits = np.unique([record.split or "" for record in records], return_inverse=True)[1]
        self._provider = provider

    def __len__(self) -> int:
        return len(self._splits)

    def record(self, index: int) -> ImageRecord:
        """A private copy of a record."""
        index = range(len(self))[index]
        return pickle.loads(self._bytes[self._starts[index] : self._starts[index + 1]].data)

    def load(self, index: int) -> Sample:
        """The photograph, its labels, and its depth from the cache."""
        record = self.record(index)
        photo = read_photo(record)
        if self._provider:
            depth, camera = self._provider.get(record, photo)
        else:
            depth, camera = Depth(np.zeros(photo.pixels.shape[:2], np.float16), "none", "assumed"), Camera()
        return Sample(photo.pixels, depth, camera, record.annotations, record.source)

    def partner(self, index: int, rng: np.random.Generator) -> Sample:
        """Another photograph of the same split, or the same one if it is alone there."""
        others = np.flatnonzero(self._splits == self._splits[index])
        others = others[others != index] if len(others) > 1 else others
        return self.load(int(others[rng.integers(len(others))]))


def select_split(dataset: Dataset, split: str | None) -> Dataset:
    """One split, or ``all``. None is the only split there is, or else ``train``: never a mixture."""
    present = list(dict.fromkeys(record.split or "train" for record in dataset.images))
    if not present:
        raise InputError(f"{dataset.root} holds no images")
    if split == "all" or (split is None and len(present) == 1):
        return dataset
    wanted = "val" if split in ("valid", "validation") and split not in present else split or "train"
    if wanted not in present:
        raise InputError(f"{dataset.root} has no split {wanted!r}; choose split= from {', '.join(present)} or all")
    return replace(dataset, images=[record for record in dataset.images if (record.split or "train") == wanted])
