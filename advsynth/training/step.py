"""One optimiser step, for any task. Nothing here reads a value back from the device."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.optim import Optimizer

from advsynth.training.optimizers import parameters_of
from advsynth.training.task import Task


def take_step(
    task: Task,
    batches: Sequence[dict[str, Any]],
    optimizers: Mapping[str, Optimizer],
    accelerator: Accelerator,
    *,
    done: float,
    clip_norm: float,
) -> dict[str, Tensor]:
    """Learn from the mean loss of `batches`, over all processes. Returns this process's losses, still on the device."""
    means: dict[str, Tensor] = {}
    stepping: dict[str, Optimizer] = {}
    for batch in batches:
        turns = task.losses(batch, done)
        while True:
            with accelerator.autocast():
                turn = next(turns, None)
            if turn is None:
                break
            name, losses = turn
            stepping[name] = optimizers[name]
            shares = torch.stack([loss.float() for loss in losses.values()]) / len(batches)
            accelerator.backward(shares.sum(), inputs=parameters_of(optimizers[name]))
            for key, share in zip(losses, shares.detach(), strict=True):
                means[key] = means[key] + share if key in means else share
    scaler = accelerator.scaler or torch.amp.GradScaler(enabled=False)
    for optimizer in stepping.values():
        if accelerator.num_processes > 1:
            _average_gradients(parameters_of(optimizer), accelerator)
        scaler.unscale_(optimizer)
        if clip_norm:
            nn.utils.clip_grad_norm_(parameters_of(optimizer), clip_norm)
        scaler.step(optimizer)
        optimizer.zero_grad()
    scaler.update()
    return means


def _average_gradients(parameters: Iterable[nn.Parameter], accelerator: Accelerator) -> None:
    """One exchange a step. Unlike DistributedDataParallel's, it lets a network run twice in a step, or not at all."""
    gradients = []
    for parameter in parameters:
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
        gradients.append(parameter.grad)
    total = accelerator.reduce(torch.cat([gradient.flatten() for gradient in gradients]), "sum")
    parts = (total / accelerator.num_processes).split([gradient.numel() for gradient in gradients])
    for gradient, part in zip(gradients, parts, strict=True):
        gradient.copy_(part.view(gradient.shape))
