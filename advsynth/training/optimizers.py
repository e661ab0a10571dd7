"""Optimisers, and their learning rate over a run."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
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
