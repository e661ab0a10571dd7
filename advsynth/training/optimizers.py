"""Optimisers, their learning rate over a run, and their state as plain tensors."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from advsynth.training.config import OptimizerConfig, ScheduleConfig


def make_optimizer(
    groups: Iterable[tuple[Iterable[nn.Parameter], float]], config: OptimizerConfig, device: torch.device
) -> Optimizer:
    """An optimiser over groups of parameters, each with a learning-rate multiplier. Only matrices are decayed."""
    settings: list[dict[str, Any]] = []
    for parameters, multiplier in groups:
        learning = [parameter for parameter in parameters if parameter.requires_grad]
        for is_matrix in (True, False):
            if members := [parameter for parameter in learning if (parameter.ndim > 1) == is_matrix]:
                settings.append(
                    {"params": members, "lr_multiplier": multiplier, "weight_decay": config.weight_decay * is_matrix}
                )
    fused = device.type in ("cuda", "cpu")  # One kernel; and float16's overflow check then stays on the device.
    if config.name == "sgd":
        # Fused SGD leaves its momentum uninitialised if float16 skips the first step.
        return torch.optim.SGD(settings, config.lr, momentum=config.momentum)
    betas = (config.momentum, 0.999)
    if config.name == "radam":
        return torch.optim.RAdam(settings, config.lr, betas, decoupled_weight_decay=True)
    return (torch.optim.AdamW if config.name == "adamw" else torch.optim.Adam)(settings, config.lr, betas, fused=fused)


def parameters_of(optimizer: Optimizer) -> list[nn.Parameter]:
    """Every parameter that it updates, in the order that numbers its state."""
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def lr_multiplier(schedule: ScheduleConfig, step: int, steps: int) -> float:
    """The learning-rate multiplier at `step`, counted from 0, of `steps`."""
    warmup = min(schedule.warmup_steps, steps // 5)
    done = step / steps
    decays = {
        "constant": 1.0,
        "linear": 1 - done,
        "late-linear": min(1.0, 2 * (1 - done)),
        "cosine": 0.01 + 0.99 * (1 + math.cos(math.pi * done)) / 2,
        "step": 0.1 ** ((12 * step >= 8 * steps) + (12 * step >= 11 * steps)),
    }
    return min(1.0, (step + 1) / (warmup + 1)) * decays[schedule.decay]


def optimizer_tensors(optimizer: Optimizer) -> dict[str, Tensor]:
    """Its state by ``<parameter's number>/<name>``. Its settings are not included: they come from the config."""
    state = optimizer.state_dict()["state"]
    return {
        f"{index}/{name}": value for index, own in state.items() for name, value in own.items() if value is not None
    }


def restore_optimizer(optimizer: Optimizer, tensors: Mapping[str, Tensor]) -> None:
    """The inverse of `optimizer_tensors`."""
    parameters = parameters_of(optimizer)
    state: dict[int, dict[str, Tensor]] = {}
    for key, value in tensors.items():
        index, name = key.split("/")
        parameter = parameters[int(index)]
        # Fused kernels walk memory in order, so a moment must be laid out like its channels-last parameter.
        is_moment = name != "step" and value.shape == parameter.shape
        state.setdefault(int(index), {})[name] = (
            torch.empty_like(parameter).copy_(value) if is_moment else value.clone()
        )
    optimizer.load_state_dict({"state": state, "param_groups": optimizer.state_dict()["param_groups"]})
