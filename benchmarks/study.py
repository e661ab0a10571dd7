"""Does training on advsynth's weather help on real weather? One resumable command; see docs/realism.md.

The same detector is trained on `clear-road` for the same steps under each arm, with several seeds. Its car AP50 is
scored on held-out clear images and on one half of `adverse-real`; with the reporting half, also on both tools'
synthetic weather.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import random
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from harness import real_data, real_half, target
from numpy.typing import NDArray
from scipy import stats

from advsynth.datasets import read_dataset
from advsynth.depth import DepthProvider, DepthSettings
from advsynth.depth.prepare import fill_cache
from advsynth.evaluation import evaluate
from advsynth.evaluation.bootstrap import resample
from advsynth.recipes import load_recipe
from advsynth.synthesis import generate
from advsynth.training import train

WEATHERS = ("fog", "rain", "snow")
ALBUMENTATIONS = {
    "conditions": {name: {"after": [{"transform": f"Random{name.title()}", "p": 1}]} for name in WEATHERS}
}
ARMS = {"none": None, "albumentations": ALBUMENTATIONS, "advsynth": "mixed"}
SIZES = {
    "cpu": {"model.width": 64, "model.frozen_stages": 2, "data.crop": 224, "batch_size": 8, "schedule.steps": 300},
    "gpu": {"model.width": 128, "model.frozen_stages": 1, "data.crop": 384, "batch_size": 16, "schedule.steps": 3000},
}
SYNTHETIC_IMAGES = {"cpu": 32, "gpu": None}
# AP50 as measured, then in each resample of the images: one row a seed.
Resampled = NDArray[np.float64]


def write_subset(dataset: Path, images: list[Path], folder: Path) -> Path:
    """A COCO dataset of only these images of `dataset`."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    names = {shutil.copyfile(path, folder / "images" / path.name).name for path in images}
    coco = json.loads((dataset / "annotations.json").read_bytes())
    coco["images"] = [image for image in coco["images"] if Path(image["file_name"]).name in names]
    kept = {image["id"] for image in coco["images"]}
    coco["annotations"] = [label for label in coco["annotations"] if label["image_id"] in kept]
    (folder / "annotations.json").write_text(json.dumps(coco))
    return folder


def prepare(options: argparse.Namespace) -> tuple[Path, dict[str, Path]]:
    """The training set, with its depth cached, and the test sets by name. A fifth of `clear-road` is held out."""
    clear, folder = real_data() / "clear-road", options.out / "sets"
    images = sorted((clear / "images").iterdir(), key=lambda path: random.Random(path.name).random())
    learned = write_subset(clear, images[len(images) // 5 :], folder / "train")
    sets = {"clear": write_subset(clear, images[: len(images) // 5], folder / "clear")}
    depth, dataset = DepthSettings(source=options.depth), read_dataset(learned)
    fill_cache(DepthProvider(dataset, depth), dataset.images, workers=os.cpu_count())
    if options.half == "reporting":
        for arm in ("albumentations", "advsynth"):
            sets[f"{arm} weather"] = folder / arm
            recipe = load_recipe(ARMS[arm]).model_copy(update={"mix": True})
            generate(sets["clear"], recipe, folder / arm, depth=depth, seed=1, limit=SYNTHETIC_IMAGES[options.size])
    for name in WEATHERS:
        source, half = real_data() / "adverse-real" / name, real_half(name, options.half)
        sets[f"real {name}"] = write_subset(source, half, folder / f"{name}-{options.half}")
    return learned, sets


def run(arm: str, recipe: Any, seed: int, data: Path, sets: dict[str, Path], options: argparse.Namespace) -> None:
    """Train one detector, and keep its detections on each set."""
    folder = options.out / "runs" / f"{arm}-{seed}"
    config = {
        "model": {"name": "fcos", "backbone": "resnet18", "head_convs": 2, "weights": options.backbone},
        # The last step is what is scored, so training's own validation chooses nothing and can be tiny.
        "data": {"size": "native", "classes": ["car"], "crop_on_objects": 0.7, "val_share": 0.01},
        "weather": {"recipe": recipe, "val_recipe": {"conditions": {"clear": {}}}, "depth": {"source": options.depth}},
        "optimizer": {"lr": 2e-3},
        "schedule": {"warmup_steps": 50},
        "seeds": [seed],
        "validations": 1,
    }
    changes = SIZES[options.size] | {"model.backbone_lr_share": 0.25}
    changes |= {"schedule.steps": options.steps} if options.steps else {}
    train(config, data=data, out=folder, changes=changes, device=options.device, workers=options.workers)
    where = {"device": options.device, "precision": options.precision}
    for source in sets.values():
        if not (found := found_file(arm, seed, source, options)).exists():
            evaluate(source, folder, split="all", classes=["car"], out=found.parent, count_flops=False, **where)
    print(f"done {folder.name}", flush=True)


def found_file(arm: str, seed: int, source: Path, options: argparse.Namespace) -> Path:
    return options.out / "found" / f"{arm}-{seed}" / source.name / "predictions.json"


def scored(arm: str, source: Path, options: argparse.Namespace) -> Resampled:
    """An arm's car AP50 in points on one set."""
    files = (found_file(arm, seed, source, options) for seed in options.seeds)
    results = (evaluate(source, predictions=found, split="all", classes=["car"]) for found in files)
    return 100 * np.array([resample(result.scores.matches, "map50") for result in results])


def difference(ours: Resampled, theirs: Resampled) -> tuple[float, float]:
    """The gain and its 95% margin.

    Arms share a seed's starting weights and crops, so runs are paired by seed. The variances of the mean gain over
    seeds and over images add, under a t with Satterthwaite's degrees of freedom.
    """
    gains = ours - theirs
    by_seed = gains[:, 0].var(ddof=1) / len(gains)
    variance = by_seed + np.nanvar(gains[:, 1:].mean(axis=0))
    freedom = (len(gains) - 1) * (variance / max(by_seed, 1e-12)) ** 2
    return float(gains[:, 0].mean()), float(stats.t.ppf(0.975, freedom) * np.sqrt(variance))


def report(sets: dict[str, Path], arms: list[str], options: argparse.Namespace) -> bool:
    gains, means = {}, {}
    print(f"\ncar AP50, mean (deviation) of {len(options.seeds)} seeds; real images from the {options.half} half")
    scores = {name: {arm: scored(arm, source, options) for arm in arms} for name, source in sets.items()}
    scores["mean of the real weathers"] = {
        arm: np.mean([scores[f"real {name}"][arm] for name in WEATHERS], axis=0) for arm in arms
    }
    for name, ap in scores.items():
        means[name] = {arm: rows[:, 0].mean() for arm, rows in ap.items()}
        cells = (f"{arm} {means[name][arm]:.1f} ({rows[:, 0].std(ddof=1):.1f})" for arm, rows in ap.items())
        print(f"\n{name}: {', '.join(cells)}")
        for other, arm in itertools.combinations(arms, 2):
            gain, margin = gains[name, arm, other] = difference(ap[arm], ap[other])
            verdict = "no difference shown" if abs(gain) <= margin else "shown"
            print(f"  {arm} - {other}: {gain:+.1f} ({gain - margin:+.1f} to {gain + margin:+.1f}), {verdict}")
    if options.trials:
        return True

    def over_both(name: str, margins: float) -> float:
        return min(gain - margins * margin for gain, margin in (gains[name, "advsynth", arm] for arm in arms[:2]))

    print()
    results = [
        target("AP50 of the no-weather arm on clear", means["clear"]["none"], at_least=30),
        target("points over the better other arm on real fog", over_both("real fog", 0), at_least=5),
        *(
            target(f"low end of the gain over both on real {name}", over_both(f"real {name}", 1), at_least=0)
            for name in WEATHERS
        ),
        target("points lost on clear", -gains["clear", "advsynth", "none"][0], at_most=1),
    ]
    return all(results)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/study"))
    parser.add_argument("--size", choices=SIZES, default="cpu", help="gpu trains a wider detector on larger crops")
    parser.add_argument("--half", choices=["tuning", "reporting"], default="tuning")
    parser.add_argument("--seeds", type=int, choices=range(2, 21), default=4, metavar="2..20")
    parser.add_argument("--first-seed", type=int, default=0, help="so that a result has seeds that chose nothing")
    parser.add_argument("--steps", type=int)
    parser.add_argument(
        "--try", dest="trials", type=Path, action="append", default=[], help="set this recipe against `mixed` alone"
    )
    parser.add_argument("--jobs", type=int, default=1, help="runs at once")
    parser.add_argument("--workers", type=int, help="loader processes of each run")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="fp32", help="of scoring; bf16 is quicker on recent processors")
    parser.add_argument("--depth", default="geometry")
    parser.add_argument(
        "--backbone", default="auto", help="a local folder of timm/resnet18.a1_in1k, if there is no hub"
    )
    options = parser.parse_args()
    options.seeds = range(options.first_seed, options.first_seed + options.seeds)

    trials = {path.stem: str(path) for path in options.trials}
    arms = {"advsynth": ARMS["advsynth"]} | trials if trials else ARMS
    data, sets = prepare(options)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        jobs = [pool.submit(run, arm, arms[arm], seed, data, sets, options) for seed in options.seeds for arm in arms]
        for job in jobs:
            job.result()
    return report(sets, list(arms), options)


if __name__ == "__main__":
    sys.exit(not main())
