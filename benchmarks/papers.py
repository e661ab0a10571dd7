"""Does each of the papers' models learn? Trains the small configs on drone images, and scores a held-out fifth.

    python benchmarks/papers.py --device cuda --jobs 10

These are short runs of slim networks on 128 images: they show that the parts work, and are not the papers'
results. Each arm leaves NAME.json in --out. The same command again resumes, and prints the tables.
"""

import argparse
import json
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from harness import real_data, side_by_side, target

from advsynth.files import write_whole

NO_TEACHER = {"teacher.spatial_weight": 0, "teacher.frequency_weight": 0}
# By name: a shipped config and the changes to it. The slowest come first.
DETECTORS = {
    "idp-yolov9": ("small-idp-yolov9", {"model.weights": "none"}),
    "yolov9": ("small-idp-yolov9", {"model.name": "yolov9t", "model.weights": "none"}),
    "fcos-pcw-udm": ("small-pcw-udm", {}),
    "fcos-pcw-udm-untaught": ("small-pcw-udm", NO_TEACHER),
    "fcos-idp": ("small-idp-fcos", {}),
    "fcos": ("small-pcw-udm", {"model.pgld": False, "model.luhd": False, **NO_TEACHER}),
}
ENHANCERS = {
    "dcpdn": ("small-dcpdn", {}),
    "restorer": ("small-restorer", {}),
    "aod-net": ("small-aod-net", {}),
    "dark-channel": ("small-dcpdn", {}),  # only for its images
}
ARMS = DETECTORS | ENHANCERS
CONDITIONS = {"clear": "original", "haze": "haze", "rain": "rain", "snow": "snow"}
DRAWS = 2
COST_SIDE_PX = 640


def config_of(name: str, options: argparse.Namespace) -> Any:
    from advsynth.training import load_config

    shipped, changes = ARMS[name]
    changes = {**changes, "data.source": real_data() / "powerline", "weather.depth.source": options.depth}
    changes |= {"validations": 1, "checkpoint_minutes": 0.5}
    if options.steps:
        changes["schedule.steps"] = options.steps
    if options.backbone and name.startswith("fcos"):
        changes["model.weights"] = options.backbone
    if options.backbone and name == "dcpdn":
        changes["dcpdn.edge_weights"] = options.backbone
    return load_config(shipped, changes | ({"seeds": options.seed} if options.seed and name in DETECTORS else {}))


def run_arm(name: str, options: argparse.Namespace) -> None:
    """Train one arm, score it, and write its results."""
    from advsynth.training import train

    config, started = config_of(name, options), time.monotonic()
    record: dict[str, Any] = {"device": device_name(options.device)}
    if name != "dark-channel":
        placement = {"device": options.device, "workers": options.workers}
        results = train(config, out=options.out / name, on_message=lambda line: print(f"{name}: {line}"), **placement)
        record |= {"steps": config.schedule.steps, "seeds": config.seeds, **results.runs[0].about}
    if name in DETECTORS:
        summary = results.summary()[""]
        for metric in ("map50", "map50_95"):
            record[metric] = {shown: summary[condition][metric]["mean"] for shown, condition in CONDITIONS.items()}
    else:
        record["quality"] = quality(name if name == "dark-channel" else options.out / name, config, options)
    write_whole(options.out / f"{name}.json", json.dumps(record | {"seconds": time.monotonic() - started}, indent=1))


def quality(model: Any, config: Any, options: argparse.Namespace) -> dict[str, dict[str, float]]:
    """PSNR and SSIM on the held-out images at their own size. Every enhancer of a recipe gets the same pixels."""
    from advsynth.depth import DepthProvider, DepthSettings
    from advsynth.evaluation.predictors.enhancers import load_enhancer
    from advsynth.evaluation.quality import compare, mean_by_condition
    from advsynth.pipeline import ImageSet, Pipeline
    from advsynth.training.splits import read_splits

    enhancer = load_enhancer(model, options.device)
    val, pipeline = read_splits(config.data, print).val, Pipeline(config.weather.recipes()[0])
    images = ImageSet(val.images, DepthProvider(val, DepthSettings(options.depth)))  # `prepare` has filled its cache
    compared = []
    for condition in pipeline.recipe.conditions:
        for draw in range(DRAWS * len(images)):
            done = pipeline.item(images, draw % len(images), draw // len(images), condition)
            compared.append((condition, compare(done.sample.pixels, enhancer(done.sample.pixels), done.clear.pixels)))
    return mean_by_condition(compared)


def measure_cost(options: argparse.Namespace) -> None:
    """Parameters, operations and prediction time of FCOS-R50 with and without PCW-UDM, in float32."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from advsynth.models.devices import resolve_device
    from advsynth.models.factory import build_model

    device = resolve_device(options.device)
    on_cpu = device.type == "cpu"
    models = {
        name: build_model({"name": name, "class_names": ["nest"]}).to(device, memory_format=torch.channels_last).eval()
        for name in ("fcos", "fcos-pcw-udm")
    }
    record: dict[str, Any] = {"device": device_name(options.device), "parameters": {}, "gflops": {}, "ms": {}}
    for batch in (1,) if on_cpu else (1, 8):
        images = torch.rand(batch, COST_SIDE_PX, COST_SIDE_PX, 3, device=device).permute(0, 3, 1, 2)
        jobs = {name: lambda _, m=model, x=images: m.predict(x)[-1].scores.cpu() for name, model in models.items()}
        # Other work on the machine does not count in CPU time.
        record["ms"][batch] = side_by_side(jobs, *((5, time.process_time) if on_cpu else (30, time.perf_counter)))
    for name, model in models.items():
        with FlopCounterMode(display=False) as counter:
            model.predict(images[:1])
        record["gflops"][name] = counter.get_total_flops() / 1e9
        record["parameters"][name] = sum(parameter.numel() for parameter in model.parameters())
    write_whole(options.out / "cost.json", json.dumps(record, indent=1))


def device_name(name: str) -> str:
    import torch

    from advsynth.models.devices import resolve_device

    device = resolve_device(name)
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def prepare(options: argparse.Namespace) -> None:
    """Compute the depth and compile the renderer once, and not in every arm."""
    from advsynth.datasets import read_dataset
    from advsynth.depth import DepthProvider, DepthSettings
    from advsynth.depth.prepare import fill_cache
    from advsynth.rendering import warm_up

    dataset = read_dataset(real_data() / "powerline")
    fill_cache(DepthProvider(dataset, DepthSettings(options.depth)), dataset.images, workers=options.jobs)
    warm_up()


def report(out: Path) -> None:
    results = {path.stem: json.loads(path.read_bytes()) for path in out.glob("*.json")}
    print(f"\n{'mAP50 / mAP50-95':24}{'steps':>6}" + "".join(f"{condition:>16}" for condition in CONDITIONS))
    for name in filter(results.__contains__, reversed(DETECTORS)):
        one = results[name]
        cells = (f"{one['map50'][each]:.3f} / {one['map50_95'][each]:.3f}" for each in CONDITIONS)
        print(f"{name:24}{one['steps']:6}" + "".join(f"{cell:>16}" for cell in cells))
    print(f"\n{'PSNR dB / SSIM':24}{'steps':>6}{'input':>16}{'restored':>16}")
    for name in filter(results.__contains__, ENHANCERS):
        for condition, row in results[name]["quality"].items():
            cells = (f"{row[stage + 'psnr']:.2f} / {row[stage + 'ssim']:.3f}" for stage in ("input_", ""))
            print(f"{f'{name}, {condition}':24}{results[name].get('steps', 0):6}" + "".join(f"{c:>16}" for c in cells))
    print()
    if "dcpdn" in results:
        ours = results["dcpdn"]["quality"]["all"]
        target("DCPDN over the hazy input, dB", ours["psnr"] - ours["input_psnr"], at_least=5)
        if "dark-channel" in results:
            prior = results["dark-channel"]["quality"]["all"]
            target("DCPDN over the dark channel prior, dB", ours["psnr"] - prior["psnr"], at_least=0)
    if cost := results.get("cost"):
        print(f"FCOS-R50 at {COST_SIDE_PX} px: {cost}")
        added = cost["parameters"]["fcos-pcw-udm"] - cost["parameters"]["fcos"]
        target("PCW-UDM's parameters, millions", added / 1e6, at_most=1.1)
        target("PCW-UDM's operations, % of FCOS", percent_added(cost["gflops"]), at_most=6)
        for batch, times in cost["ms"].items():
            target(f"PCW-UDM's time at batch {batch}, % of FCOS", percent_added(times), at_most=17)


def percent_added(costs: dict[str, float]) -> float:
    return 100 * (costs["fcos-pcw-udm"] / costs["fcos"] - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("runs/papers"))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--only", action="append", choices=[*ARMS, "cost"], help="Run only this arm. Repeatable.")
    parser.add_argument("--jobs", type=int, default=1, help="How many arms run at once.")
    parser.add_argument("--workers", type=int, default=0, help="Loader processes for each arm.")
    parser.add_argument("--steps", type=int, help="In place of each config's own; give it another --out.")
    parser.add_argument("--seed", type=int, action="append", help="Repeat it for the detectors' mean over seeds.")
    parser.add_argument("--backbone", metavar="FOLDER", help="A local copy of timm/resnet18.a1_in1k.")
    parser.add_argument("--depth", default="geometry")
    options = parser.parse_args()
    left = [name for name in options.only or [*ARMS, "cost"] if not (options.out / f"{name}.json").exists()]
    failed = []
    if arms := [name for name in left if name in ARMS]:
        if options.jobs > 1:
            os.environ["OMP_NUM_THREADS"] = "1"
        prepare(options)
        with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
            running = {pool.submit(run_arm, name, options): name for name in arms}
            for future in as_completed(running):
                error = future.exception()  # One arm's failure should not cost the others their results.
                failed += [error] if error else []
                print(f"{running[future]}: {f'FAILED: {error!r}' if error else 'done'}")
    if "cost" in left:  # last and alone, since it is timed
        measure_cost(options)
    report(options.out)
    if failed:
        raise failed[0]


if __name__ == "__main__":
    main()
