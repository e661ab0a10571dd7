"""The output folder: it belongs to one config, and to one process at a time."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from advsynth.errors import OutputError
from advsynth.evaluation import folders
from advsynth.files import PARTIAL_SUFFIX, write_whole
from advsynth.recipes.documents import write_yaml
from advsynth.training.config import TrainConfig, without_paths
from advsynth.training.state import STATE_FILE

CONFIG_FILE = "config.yaml"

# These change nothing that is learned.
_FREE_TO_CHANGE = ("name", "description", "checkpoint_minutes")


def check_folder(out: Path, config: TrainConfig) -> None:
    """Refuse a folder that advsynth did not write, or that has checkpoints of another config. Changes nothing."""
    folders.check_free(out, "train")
    if not any(out.rglob(STATE_FILE)):
        return
    try:
        held = json.loads(_identity_file(out).read_bytes())
    except (OSError, ValueError):
        raise OutputError(f"{out} holds checkpoints whose config is lost; choose another --out") from None
    folders.check_version(held, out)
    if difference := next(_differences(held, _identity(config)), None):
        raise OutputError(f"{out} holds a run of another config ({difference}); choose another --out, or delete it")


@contextmanager
def claimed(out: Path, config: TrainConfig) -> Iterator[None]:
    """Hold the folder for this config. The operating system keeps the lock, so a kill frees it."""
    with folders.claimed(out, "train"):
        check_folder(out, config)
        for partial in out.rglob(f".*{PARTIAL_SUFFIX}"):
            partial.unlink()
        write_whole(_identity_file(out), json.dumps(_identity(config)))
        write_whole(out / CONFIG_FILE, write_yaml(config.to_record()))
        yield


def _identity_file(out: Path) -> Path:
    return out / folders.MARK / "train" / "config.json"


def _identity(config: TrainConfig) -> dict[str, Any]:
    """Without paths, so that a dataset may move. Each run's fingerprint watches what is in it."""
    return without_paths({key: value for key, value in config.to_record().items() if key not in _FREE_TO_CHANGE})


def _differences(held: Mapping[str, Any], asked: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key in {**held, **asked}:
        before, now = held.get(key), asked.get(key)
        if isinstance(before, dict) and isinstance(now, dict):
            yield from _differences(before, now, f"{prefix}{key}.")
        elif before != now:
            yield f"{prefix}{key} was {before!r:.60} and is now {now!r:.60}"
