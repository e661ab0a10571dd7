"""Random pairs of a clear and an adverse image."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from advsynth.datasets import ImageRecord, read_dataset, read_photo
from advsynth.errors import InputError
from advsynth.files import file_hash
from advsynth.stylize.arrays import Pixels, scaled
from advsynth.training.cyclegan.config import FoldersConfig

# Each process keeps this much of the resized images, since decoding one takes longer than a GPU's step.
_KEPT_BYTES = 400_000_000


@dataclass(frozen=True, slots=True)
class Side:
    """The images of one weather, and why any that its folder lists cannot be used."""

    name: str
    records: list[ImageRecord]
    skipped: list[str]


def read_side(path: Path | None, flag: str, on_message: Callable[[str], None]) -> Side:
    """A generator remembers what it learned from, so validation and test images are left out."""
    if path is None:
        raise InputError(f"CycleGAN learns from two folders, --data CLEAR and --adverse WEATHER; {flag} is missing")
    dataset = read_dataset(path)
    records = [record for record in dataset.images if record.split in (None, "train")]
    if not records:
        raise InputError(f"{path} holds only validation or test images; give {flag} some to train on")
    if held := len(dataset.images) - len(records):
        on_message(f"note: {held:,} image(s) of {path.name} are outside its train split, and are not used")
    skipped = [f"{problem.where}: {problem.kind}" for problem in dataset.skipped]
    for reason in skipped:
        on_message(f"left out: {reason}")
    return Side(path.name, records, skipped)


class UnpairedExamples:
    """An epoch goes once through the larger set, and draws each partner from the smaller."""

    def __init__(self, clear: Side, adverse: Side, config: FoldersConfig, seed: int) -> None:
        self.sides = {"clear": clear, "adverse": adverse}
        self._config, self._seed = config, seed
        self._kept: dict[Path, Pixels] = {}
        self._kept_bytes = 0

    def __len__(self) -> int:
        return max(len(side.records) for side in self.sides.values())

    def fingerprint(self) -> str:
        """Changes with either set's names or bytes."""
        digest = hashlib.sha256()
        for weather, side in self.sides.items():
            for record in side.records:
                digest.update(ascii((weather, record.source)).encode() + bytes.fromhex(file_hash(record.path) or ""))
        return digest.hexdigest()

    def load(self, index: int, epoch: int) -> dict[str, Pixels]:
        """A square of each weather."""
        rng, crop, squares = np.random.default_rng([self._seed, epoch, index]), self._config.crop, {}
        for weather, side in self.sides.items():
            count = len(side.records)
            image = self.resized(side.records[index if count == len(self) else rng.integers(count)])
            top, left = (rng.integers(length - crop + 1) for length in image.shape[:2])
            square = image[top : top + crop, left : left + crop]
            squares[weather] = square[:, ::-1] if rng.random() < self._config.flip else square
        return squares

    def collate(self, examples: Sequence[dict[str, Pixels]]) -> dict[str, Any]:
        """By weather, B x H x W x 3 of uint8."""
        return {weather: torch.from_numpy(np.stack([each[weather] for each in examples])) for weather in self.sides}

    def resized(self, record: ImageRecord) -> Pixels:
        """The whole image at the scale that is learned from."""
        if (image := self._kept.get(record.path)) is None:
            pixels = read_photo(record).pixels
            image = scaled(pixels, self._config.size / min(pixels.shape[:2]))
            if self._kept_bytes < _KEPT_BYTES:
                self._kept[record.path] = image
                self._kept_bytes += image.nbytes
        return image
