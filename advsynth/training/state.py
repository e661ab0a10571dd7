"""All that a killed run needs to go on, in one safetensors file.

No generator's state is in it, because none carries over: every draw derives from the seed and the step.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from advsynth.errors import OutputError
from advsynth.models.checkpoint import read_tensors, write_tensors
from advsynth.training.optimizers import optimizer_tensors, restore_optimizer
from advsynth.training.task import Task

STATE_FILE = "state.safetensors"


@dataclass(slots=True)
class RunState:
    """How far a run has come.

    Attributes:
        step: How many optimiser steps lie behind.
        validations: The step, the mean training loss and the metrics of each validation so far.
        skipped: Why each unusable training image was passed over.
        scaler: The state of float16's loss scaler.
    """

    fingerprint: str
    step: int = 0
    validations: list[dict[str, Any]] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    scaler: dict[str, Any] = field(default_factory=dict)


def save_state(folder: Path, task: Task, optimizers: Mapping[str, Optimizer], state: RunState) -> None:
    """Replace the folder's state."""
    tensors = task.state_dict(prefix="task/")
    for name, optimizer in optimizers.items():
        tensors |= {f"optimizer/{name}/{key}": value for key, value in optimizer_tensors(optimizer).items()}
    write_tensors(folder / STATE_FILE, tensors, {"journal": asdict(state)})


def load_state(folder: Path, task: Task, optimizers: Mapping[str, Optimizer]) -> RunState:
    """Put the folder's state, if it has one, into the task and its optimisers."""
    if not (folder / STATE_FILE).exists():
        return RunState(task.fingerprint)
    tensors, record = read_tensors(folder / STATE_FILE)
    state = RunState(**record["journal"])
    if state.fingerprint != task.fingerprint:
        raise OutputError(f"the images, labels or weather have changed since {folder} was begun; choose another --out")
    task.load_state_dict(_under("task/", tensors))
    for name, optimizer in optimizers.items():
        restore_optimizer(optimizer, _under(f"optimizer/{name}/", tensors))
    return state


def begun_with_head_norm(folder: Path) -> bool:
    """Whether the folder's state is of an FCOS with group normalisation, which a resumed run must then keep."""
    path = folder / STATE_FILE
    return path.exists() and any(key.endswith("classification_head.conv.1.weight") for key in read_tensors(path)[0])


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}
