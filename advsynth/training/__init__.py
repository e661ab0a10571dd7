"""Training: one loop, and the tasks that run on it. Nothing here imports torch until `train` is asked for."""

from typing import TYPE_CHECKING, Any

from advsynth.training.loading import config_names, load_config
from advsynth.training.results import RunResult, TrainingResults

if TYPE_CHECKING:
    from advsynth.training.trainer import train

__all__ = ["RunResult", "TrainingResults", "config_names", "load_config", "train"]


def __getattr__(name: str) -> Any:
    if name != "train":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from advsynth.training.trainer import train

    return train
