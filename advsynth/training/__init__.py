"""Training: one loop, and the tasks that run on it. Nothing here imports torch until `train` is asked for."""

from typing import TYPE_CHECKING, Any

from advsynth.training.loading import config_names, load_config
from advsynth.training.summary import Results, RunResult

if TYPE_CHECKING:
    from advsynth.training.runs import train

__all__ = ["Results", "RunResult", "config_names", "load_config", "train"]


def __getattr__(name: str) -> Any:
    if name != "train":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from advsynth.training.runs import train

    return train
