"""`BatchWeather` beside kornia's rain and snow, on 32 images of 640x640 on a CUDA device.

Each figure counts the whole call: drawing the weather and the particle tables on the host, and the work on the device.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import kornia.augmentation
import numpy as np
import torch
from harness import side_by_side, target

from advsynth.augment.batch import BatchWeather
from advsynth.datasets import read_dataset, read_photo
from advsynth.depth import DepthProvider, DepthSettings
from advsynth.recipes import pin

BATCH, SIDE = 32, 640
# Calls in a row before the device is waited for, as in a training loop.
CALLS = 5


def batch() -> tuple[torch.Tensor, torch.Tensor]:
    dataset = read_dataset(Path(__file__).parents[1] / "samples")
    provider = DepthProvider(dataset, DepthSettings())
    images, depths = [], []
    for record in (dataset.images * BATCH)[:BATCH]:
        photo = read_photo(record)
        images.append(cv2.resize(photo.pixels, (SIDE, SIDE)).transpose(2, 0, 1) / np.float32(255))
        depths.append(cv2.resize(provider.get(record, photo)[0].inverse.astype(np.float32), (SIDE, SIDE)))
    return torch.tensor(np.stack(images)).cuda().contiguous(), torch.tensor(np.stack(depths)).cuda()


def finished() -> float:
    torch.cuda.synchronize()
    return time.perf_counter()


def main() -> bool:
    if not torch.cuda.is_available():
        sys.exit("skipped: there is no CUDA device")
    images, depth = batch()

    def job(module: torch.nn.Module, *inputs: torch.Tensor) -> Callable[[int], object]:
        return lambda _: [module(images, *inputs).shape for _ in range(CALLS)]

    recipes = {
        "bare haze": pin("haze", "Haze", {}, plain=True),
        "bare rain": pin("rain", "Rain", {"rate_mm_h": 25}, plain=True),
        "bare snow": pin("snow", "Snow", {"rate_mm_h": 2}, plain=True),
        "mixed": "mixed",
    }
    peers = {"kornia RandomRain": kornia.augmentation.RandomRain, "kornia RandomSnow": kornia.augmentation.RandomSnow}
    jobs = {name: job(peer(p=1)) for name, peer in peers.items()}
    for name, recipe in recipes.items():
        jobs[name] = job(BatchWeather(recipe, seed=0), depth)
        jobs[f"{name}, compiled"] = job(BatchWeather(recipe, seed=0, compile=True), depth)

    rates = {name: BATCH * CALLS / ms * 1e3 for name, ms in side_by_side(jobs, 7, finished).items()}
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, images a second:")
    for name in peers:
        print(f"       {name}: {rates.pop(name):.0f}")
    results = [target(name, rate, at_least=5000) for name, rate in rates.items()]
    return all(results)


if __name__ == "__main__":
    sys.exit(not main())
