"""The learned stylisers: the fast mode's speed, CycleGAN in bands, and what the structure check flags.

python benchmarks/stylize.py [--features NAME] [--steps N] [--generator FILE] [--only speed|bands|structure]
"""

import argparse
import resource
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
from harness import real_data, real_half, target

from advsynth.datasets import ImageRecord, read_dataset, read_photo
from advsynth.datasets.masks import box_window
from advsynth.models.cyclegan import Generator, load_generator
from advsynth.stylize import CycleGan, StyleTransfer, check_structure
from advsynth.stylize.translation import generator_file, translate

Window = tuple[int, int, int, int]


def cpu_seconds(job: Callable[[], object]) -> float:
    """CPU time, which other programs disturb less than the clock."""
    start = time.process_time()
    job()
    return time.process_time() - start


def speed(image: np.ndarray, features: str, steps: int) -> None:
    """Both modes for the same number of steps, and the fast one as it ships."""
    style = read_photo(real_half("rain", "tuning")[0]).pixels
    full, fast = (StyleTransfer(features, fast=flag, steps=steps, device="cpu") for flag in (False, True))
    fast(image, style)
    full_s = cpu_seconds(lambda: full(image, style))
    fast_s = min(cpu_seconds(lambda: fast(image, style)) for _ in range(3))
    shipped = StyleTransfer(features, fast=True, device="cpu")
    print(f"{features} at {image.shape[1]}x{image.shape[0]}, {steps} steps: full {full_s:.1f} s, fast {fast_s:.2f} s")
    print(f"the fast mode with its own number of steps: {cpu_seconds(lambda: shipped(image, style)):.1f} s")
    target("the fast mode is quicker by", full_s / fast_s, at_least=20)


def bands(image: np.ndarray, file: Path | None) -> None:
    """Bands against one pass, and memory against size."""
    generator = (load_generator(file) if file else Generator(16, 3)).to(memory_format=torch.channels_last)
    for size in ((1920, 1080), (4000, 3000)):
        large = cv2.resize(image, size, interpolation=cv2.INTER_CUBIC)
        seconds = cpu_seconds(lambda large=large: translate(generator, large))
        peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{generator.spec} at {size[0]}x{size[1]}: {seconds:.1f} s, the process's peak so far {peak_gb:.2f} GB")
    large = cv2.resize(image, (1920, 1080), interpolation=cv2.INTER_CUBIC)
    error = np.abs(translate(generator, large).astype(float) - translate(generator, large, 1920 * 1080))
    print(f"bands differ from one pass at 1920x1080 by {error.mean():.2f} grey levels, {error.max():.0f} at most")


def erased(image: np.ndarray, window: Window) -> np.ndarray:
    """The object painted over from its surroundings."""
    left, top, right, bottom = window
    hole = np.zeros(image.shape[:2], np.uint8)
    hole[top:bottom, left:right] = 1
    return cv2.inpaint(image, hole, 3, cv2.INPAINT_TELEA)


def structure(records: list[ImageRecord], file: Path | None) -> None:
    """Real objects, each shrunk to 12 px, under changes that must be flagged and changes that must not."""
    rng = np.random.default_rng(0)
    changes: dict[str, Callable[[np.ndarray, Window], np.ndarray]] = {
        "erased": erased,
        "moved 4 px across": lambda image, _: np.roll(image, 4, 1),
        "moved 4 px down": lambda image, _: np.roll(image, 4, 0),
        "moved 1 px across": lambda image, _: np.roll(image, 1, 1),
        "grey": lambda image, _: cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None].repeat(3, 2),
        "recoloured": lambda image, _: (255 * (image[..., ::-1] / 255) ** (0.6, 1.0, 1.5)).astype(np.uint8),
        "veiled to 15%": lambda image, _: (0.15 * image + 170 + rng.normal(0, 1, image.shape)).round().astype(np.uint8),
    }
    flagged: dict[str, list[bool]] = {name: [] for name in changes}
    for record in records:
        image = read_photo(record).pixels
        for x, y, width, height in record.boxes[record.boxes[:, 2:].min(axis=1) >= 12]:
            scale = 12 / max(width, height)
            left, top, right, bottom = box_window(
                (x - 8 / scale, y - 8 / scale, width + 16 / scale, height + 16 / scale), record.width, record.height
            )
            crop = cv2.resize(image[top:bottom, left:right], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            box = ((x - left) * scale, (y - top) * scale, width * scale, height * scale)
            for name, change in changes.items():
                changed = change(crop, box_window(box, *crop.shape[1::-1]))
                flagged[name].append(not check_structure(crop, changed, [box])[0].intact)
    for name, flags in flagged.items():
        print(f"{name}: {np.mean(flags):.1%} of {len(flags)} objects of 12 px flagged")
    for size in (128, None) if file else ():
        generator, found = CycleGan(file, size=size, device="cpu"), []
        for record in records:
            image = read_photo(record).pixels
            found += check_structure(image, generator(image), record.boxes)
        failed = np.mean([not each.intact for each in found])
        print(f"the generator at size {size or 'native'}: {failed:.1%} of {len(found)} objects flagged")


def main() -> None:
    """Run the parts that were asked for, on one thread."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", default="timm/resnet18.a1_in1k")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--generator", type=generator_file, help="by default a small one with random weights")
    parser.add_argument("--only", choices=("speed", "bands", "structure"))
    options = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    records = read_dataset(real_data() / "clear-road").images[::12]
    image = cv2.resize(read_photo(records[0]).pixels, (1280, 720))
    if options.only in (None, "bands"):
        bands(image, options.generator)
    if options.only in (None, "structure"):
        structure(records, options.generator)
    if options.only in (None, "speed"):
        speed(image, options.features, options.steps)


if __name__ == "__main__":
    main()
