"""What `run.json` says about how a dataset was made. Nothing in it depends on the machine, the time or the workers."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from advsynth.datasets import count_problems
from advsynth.datasets.splits import duplicates_across_splits
from advsynth.reports.card import FORMAT_VERSION
from advsynth.synthesis.job import Planned
from advsynth.synthesis.options import Options

_CAMERA_FLAGS = {"height_m": "--camera-height", "pitch_deg": "--camera-pitch", "fov_deg": "--fov"}


def run_record(planned: Planned, failed: Mapping[str, str]) -> dict[str, Any]:
    """The record, given why each photograph that failed did so."""
    job, dataset, options = planned.job, planned.dataset, planned.job.options
    depth = job.depth_record()
    unread = {each.where: f"{each.kind}: {each.detail}" if each.detail else each.kind for each in dataset.skipped}
    model = {"name": depth["model"], "role": "depth", "licence": depth["licence"]}
    return {
        "format_version": FORMAT_VERSION,
        "command": shlex.join(_command(planned)),
        "versions": job.versions(),
        "backend": job.backend,
        "seed": options.seed,
        "image_format": options.image_format,
        "formats": list(dict.fromkeys(("coco", options.format))),
        "layers": job.layers,
        "invisible": options.invisible,
        "orientation": options.orientation,
        "limit": planned.limit,
        "source": {
            "name": dataset.root.resolve().name,
            "format": dataset.format,
            "images": len(planned.tasks) - len(failed),
            "licenses": dataset.extra.get("licenses") or [],
            "info": dataset.extra.get("info") or {},
        },
        "categories": job.categories,
        "depth": depth,
        "stylizers": job.stylizers.to_record(),
        "models": ([model] if depth["model"] else []) + job.stylizers.credits(),
        "notes": job.stylizers.notes(),
        "problems": count_problems(dataset.problems),
        "skipped": [{"source": source, "reason": why} for source, why in sorted({**unread, **failed}.items())],
        "duplicates": duplicates_across_splits(dataset, planned.splits),
    }


def _command(planned: Planned) -> Iterator[str]:
    """The command that makes the dataset again beside the source's folder. It is built, since argv holds paths."""
    job, root = planned.job, planned.dataset.root.resolve()
    src = planned.src.relative_to(root.parent).as_posix() if planned.src.is_relative_to(root) else planned.src.name
    yield from ("advsynth", "generate", f"./{src}" if src.startswith("-") else src, "--preset", "recipe.yaml")
    defaults, depth = asdict(Options()), job.provider.settings.to_record()
    flags = {
        f"--{name.replace('_', '-')}": value for name, value in asdict(job.options).items() if value != defaults[name]
    }
    flags |= {
        "--seed": job.options.seed,
        "--limit": planned.limit,
        "--device": (job.device or job.stylizers.device or "").partition(":")[0] or None,
    }
    flags |= {
        "--depth": depth["source"],
        "--depth-unit": depth["unit"],
        "--near": depth["near_m"],
        "--far": depth["far_m"],
    }
    flags |= {flag: depth["camera"].get(name) for name, flag in _CAMERA_FLAGS.items()}
    for flag, value in flags.items():
        if value is not None:
            yield from [flag] if value is True else [flag, str(value)]
    for name, height_m in depth["object_sizes"].items():
        yield from ("--object-size", f"{name}={height_m}")
