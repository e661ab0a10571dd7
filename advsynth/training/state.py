"""All that a killed run needs to go on, in one safetensors file.

No random generator's state is in it, because none carries over: every draw derives from the seed and the step.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.optim import Optimizer

from advsynth.models.checkpoint import read_tensors, write_tensors
from advsynth.runs import OtherRunError
from advsynth.training.optimizers import optimizer_tensors, restore_optimizer
from advsynth.training.task import Task

STATE_FILE = "state.safetensors"
_RECORD_KEY = "journal"


@dataclass(slots=True)
class RunState:
    """How far a run has come.

    Attributes:
        fingerprint: See `Task.fingerprint`.
        job_id: See `RunContext`.
        step: How many optimiser steps lie behind.
        validations: The step, the mean training loss and the metrics of each validation so far.
        skipped: Why each unusable training image was passed over.
        scaler: The state of float16's loss scaler.
    """

    fingerprint: str
    job_id: str = ""
    step: int = 0
    validations: list[dict[str, Any]] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    scaler: dict[str, Any] = field(default_factory=dict)


def save_state(task: Task, optimizers: Mapping[str, Optimizer], state: RunState) -> None:
    """Replace the run's state."""
    tensors = task.state_dict(prefix="task/")
    for name, optimizer in optimizers.items():
        tensors |= {f"optimizer/{name}/{key}": value for key, value in optimizer_tensors(optimizer).items()}
    with task.context.out.writing(task.context.name(STATE_FILE)) as path:
        write_tensors(path, tensors, {_RECORD_KEY: asdict(state)})


def load_state(task: Task, optimizers: Mapping[str, Optimizer]) -> RunState:
    """Put a resumed run's state into the task and its optimisers."""
    if not task.context.resumed:
        return RunState(task.fingerprint, task.context.job_id)
    tensors, record = read_tensors(task.context.folder / STATE_FILE)
    task.load_state_dict(_under("task/", tensors))
    for name, optimizer in optimizers.items():
        restore_optimizer(optimizer, _under(f"optimizer/{name}/", tensors))
    return RunState(**record[_RECORD_KEY])


def read_header(folder: Path) -> tuple[RunState, dict[str, list[int]]]:
    """How far the run in a folder has come, and the shape of each stored tensor. No tensor is read."""
    try:
        with safe_open(folder / STATE_FILE, "pt") as file:
            shapes = {key: file.get_slice(key).get_shape() for key in file.keys()}  # noqa: SIM118 (it is not a dict)
            return RunState(**json.loads(file.metadata()["advsynth"])[_RECORD_KEY]), shapes
    except (SafetensorError, ValueError, LookupError, TypeError):
        raise OtherRunError(f"{folder / STATE_FILE} is damaged, or of a newer advsynth") from None


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}
