"""Images a second from a two-worker DataLoader over the road images, with depth cached, and its memory.

The peers decode with OpenCV alone and carry no labels; ours also read depth, measure each object and build targets.
Batches are uint8, the harder case: moving floats between processes would add the same large cost to both sides.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import cv2
import torch
from harness import real_data, target
from torch.utils.data import DataLoader, Dataset

from advsynth.augment import WeatherDataset, collate
from advsynth.augment.targets import image_tensor
from advsynth.datasets import read_dataset
from advsynth.depth import DepthProvider, DepthSettings
from advsynth.depth.prepare import fill_cache
from advsynth.pipeline.steps import A

WORKERS = 2
BATCH = 8
ROUNDS = 3
EPOCHS = 10
BARE_HAZE = {
    "conditions": {"haze": {"plain": True, "effects": [{"effect": "Haze", "beta": {"uniform": [0.01, 0.05]}}]}}
}


class Decoded(Dataset):
    """Photographs, each through the next of `transforms` in turn if there are any."""

    def __init__(self, paths: list[Path], transforms: tuple[Any, ...] = ()) -> None:
        self.paths, self.transforms = [str(path) for path in paths], transforms

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        cv2.setNumThreads(0)
        image = cv2.cvtColor(cv2.imread(self.paths[index]), cv2.COLOR_BGR2RGB)
        if self.transforms:
            image = self.transforms[index % len(self.transforms)](image=image)["image"]
        return image_tensor(image, torch.uint8)


def loader(dataset: Dataset) -> DataLoader:
    """Two workers that outlive each epoch."""
    collate_fn = collate if isinstance(dataset, WeatherDataset) else None
    return DataLoader(dataset, BATCH, shuffle=True, num_workers=WORKERS, collate_fn=collate_fn, persistent_workers=True)


def images_a_second(batches: DataLoader) -> float:
    """Over one epoch."""
    start = time.perf_counter()
    for _ in batches:
        pass
    return len(batches.dataset) / (time.perf_counter() - start)


def memory_mb() -> float:
    """Proportional set size of this process and its workers, so that shared pages count once."""
    children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    lines = (line for pid in ("self", *children) for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def main() -> bool:
    """Run everything, and return whether every target is met."""
    dataset = read_dataset(real_data() / "clear-road")
    paths = [record.path for record in dataset.images]
    with tempfile.TemporaryDirectory() as cache:
        depth = DepthProvider(dataset, DepthSettings("geometry", cache_dir=Path(cache)))
        fill_cache(depth, dataset.images, workers=WORKERS)
        peers = (A.RandomFog(p=1), A.RandomRain(p=1), A.RandomSnow(p=1))
        loaders = {
            "decode only": loader(Decoded(paths)),
            "bare haze": loader(WeatherDataset(dataset, BARE_HAZE, depth=depth, dtype=torch.uint8)),
            "mixed": loader(WeatherDataset(dataset, "mixed", depth=depth, dtype=torch.uint8)),
            # A fifth of the images, since RandomFog alone would take minutes an epoch.
            "RandomFog, RandomRain, RandomSnow": loader(Decoded(paths[::5], peers)),
        }
        # They take turns, so that drift hits all alike. The first round starts the workers and is left out.
        rounds = [[images_a_second(each) for each in loaders.values()] for _ in range(ROUNDS + 1)]
        rates = [statistics.median(taken) for taken in zip(*rounds[1:], strict=True)]
        for name, rate in zip(loaders, rates, strict=True):
            print(f"{rate:7.0f} images a second: {name}")
        loaders.clear()
        met = [
            target("bare haze / decode only", rates[1] / rates[0], at_least=0.5),
            target("mixed / Albumentations", rates[2] / rates[3], at_least=3),
        ]
        if sys.platform != "linux":
            print("memory is measured on Linux only")
            return all(met)
        batches, memory = loader(WeatherDataset(dataset, "mixed", depth=depth, dtype=torch.uint8)), []
        for _ in range(EPOCHS):
            images_a_second(batches)
            memory.append(memory_mb())
        print("MB after each epoch:", *(f"{each:.0f}" for each in memory))
        growth = statistics.mean(memory[-3:]) / statistics.mean(memory[:3])
        return all([*met, target("memory, last three epochs / first three", growth, at_most=1.05)])


if __name__ == "__main__":
    sys.exit(not main())
