"""Does training on advsynth's weather help on real weather? One resumable command; see docs/realism.md.

The same detector is trained on `clear-road` for the same steps under each arm, with several seeds. Its car AP50 is
scored on held-out clear photographs, on both tools' synthetic weather, and on one half of `adverse-real`.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from harness import real_data, real_half, target
from numpy.typing import NDArray
from scipy import stats

from advsynth.datasets import Dataset, read_dataset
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
    "cpu": {"model.width": 64, "model.frozen_stages": 2, "data.crop": 224, "batch_size": 8, "schedule.steps": 700},
    "gpu": {"model.width": 128, "model.frozen_stages": 1, "data.crop": 384, "batch_size": 16, "schedule.steps": 1500},
}
# AP50 as measured, then in each resample of the photographs: one row a seed.
Resampled = NDArray[np.float64]


def run(arm: str, recipe: Any, seed: int, options: argparse.Namespace) -> Path:
    """Train one detector. The held-out fifth is the same in every run, and chooses nothing."""
    folder = options.out / "runs" / f"{arm}-{seed}"
    config = {
        "model": {"name": "fcos", "backbone": "resnet18", "head_convs": 2, "weights": options.backbone},
        "data": {"size": "native"},
        "weather": {"recipe": recipe, "val_recipe": {"conditions": {"clear": {}}}, "depth": {"source": options.depth}},
        "optimizer": {"lr": 5e-4},
        "schedule": {"warmup_steps": 100},
        "seeds": [seed],
        "validations": 1,
    }
    changes = SIZES[options.size] | ({"schedule.steps": options.steps} if options.steps else {})
    data = real_data() / "clear-road"
    train(config, data=data, out=folder, changes=changes, device=options.device, workers=options.workers)
    print(f"trained {folder.name}", flush=True)
    return folder


def test_sets(listing: Path, options: argparse.Namespace) -> dict[str, Path]:
    """The clear test set, the same under each tool's mix of weathers, and the real photographs."""
    sets = {"clear": listing}
    for arm in ("albumentations", "advsynth"):
        sets[f"{arm} weather"] = options.out / "sets" / arm
        recipe = load_recipe(ARMS[arm]).model_copy(update={"mix": True})
        generate(listing, recipe, out=sets[f"{arm} weather"], depth=DepthSettings(source=options.depth), seed=1)
    return sets | {f"real {name}": real_data() / "adverse-real" / name for name in WEATHERS}


def detect(folder: Path, sets: dict[str, Path], options: argparse.Namespace) -> None:
    """Keep a run's detections on each set. Scoring comes later, so the reporting half can stay unseen."""
    where = {"device": options.device, "precision": options.precision}
    for name, source in sets.items():
        out = options.out / "found" / folder.name / name
        if not (out / "predictions.json").exists():
            evaluate(source, folder, split="all", classes=["car"], out=out, count_flops=False, **where)


def scored(name: str, source: Path, runs: list[Path], half: str) -> Resampled:
    """Each run's car AP50 in points on one set, of which only `half` counts if it is real."""
    labelled: Dataset | Path = source
    found = [json.loads((run / name / "predictions.json").read_bytes()) for run in runs]
    if name.startswith("real "):
        names = {path.name for path in real_half(name.removeprefix("real "), half)}
        whole = read_dataset(source)
        labelled = replace(whole, images=[record for record in whole.images if record.path.name in names])
        found = [[box for box in boxes if Path(box["source"]).name in names] for boxes in found]
    results = (evaluate(labelled, predictions=boxes, split="all", classes=["car"]) for boxes in found)
    return 100 * np.array([resample(result.scores.matches, "map50") for result in results])


def difference(ours: Resampled, theirs: Resampled) -> tuple[float, float]:
    """The gain and its 95% margin. Variances over photographs and seeds add, under Welch's t."""
    gains = ours.mean(axis=0) - theirs.mean(axis=0)
    by_seed = [(rows[:, 0].var(ddof=1) / len(rows), len(rows) - 1) for rows in (ours, theirs)]
    variance = np.nanvar(gains[1:]) + sum(part for part, _ in by_seed)
    freedom = variance**2 / max(sum(part**2 / degrees for part, degrees in by_seed), 1e-12)
    return float(gains[0]), float(stats.t.ppf(0.975, freedom) * np.sqrt(variance))


def report(sets: dict[str, Path], arms: list[str], options: argparse.Namespace) -> bool:
    gains, clear = {}, 0.0
    print(f"\ncar AP50, mean (deviation) of {options.seeds} seeds; real photographs from the {options.half} half")
    for name, source in sets.items():
        runs = {arm: [options.out / "found" / f"{arm}-{seed}" for seed in range(options.seeds)] for arm in arms}
        ap = {arm: scored(name, source, found, options.half) for arm, found in runs.items()}
        print(
            f"\n{name}: "
            + ", ".join(f"{arm} {a[:, 0].mean():.1f} ({a[:, 0].std(ddof=1):.1f})" for arm, a in ap.items())
        )
        for other, arm in itertools.combinations(arms, 2):
            gain, margin = gains[name, arm, other] = difference(ap[arm], ap[other])
            verdict = "no difference shown" if abs(gain) <= margin else "shown"
            print(f"  {arm} - {other}: {gain:+.1f} ({gain - margin:+.1f} to {gain + margin:+.1f}), {verdict}")
        clear = clear or ap["none"][:, 0].mean()

    def over_both(name: str, margins: float) -> float:
        return min(gain - margins * margin for gain, margin in (gains[name, "advsynth", arm] for arm in arms[:2]))

    print()
    results = [
        target("AP50 of the no-weather arm on clear", clear, at_least=30),
        target("points over the better other arm on real fog", over_both("real fog", 0), at_least=5),
        *(
            target(f"low end of that gain on real {name}", over_both(f"real {name}", 1), at_least=0)
            for name in WEATHERS[1:]
        ),
        target("points lost on clear", -gains["clear", "advsynth", "none"][0], at_most=1),
    ]
    return all(results)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/study"))
    parser.add_argument("--size", choices=SIZES, default="cpu", help="gpu trains a wider detector on larger crops")
    parser.add_argument("--half", choices=["tuning", "reporting"], default="tuning")
    parser.add_argument("--seeds", type=int, choices=range(2, 21), default=3, metavar="2..20")
    parser.add_argument("--steps", type=int)
    parser.add_argument(
        "--try", dest="trials", type=Path, action="append", default=[], help="a recipe as a further arm"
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

    arms = ARMS | {path.stem: path for path in options.trials}
    clear = read_dataset(real_data() / "clear-road")
    fill_cache(DepthProvider(clear, DepthSettings(source=options.depth)), clear.images, workers=os.cpu_count())
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        jobs = [pool.submit(run, arm, arms[arm], seed, options) for seed in range(options.seeds) for arm in arms]
        sets = test_sets(jobs[0].result() / "val.json", options)
        for job in [pool.submit(detect, job.result(), sets, options) for job in jobs]:
            job.result()
    return report(sets, list(arms), options)


if __name__ == "__main__":
    sys.exit(not main())
