"""Batches as a function of the step: the same whatever the workers, and wherever a run resumes."""

import functools
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch.utils.data import DataLoader, Dataset

from advsynth.augment.workers import prepare_worker
from advsynth.errors import InputError
from advsynth.training.task import Examples, Task

_MAX_BAD_IN_A_ROW = 20

# An example's index, and the epoch.
Key = tuple[int, int]


@dataclass(frozen=True)
class BatchOrder(Dataset[list[Key]]):
    """An endless stream of shuffled epochs, cut into steps, and each step into passes and processes.

    A step takes the next `batch_size` examples, across the end of an epoch if need be, so no batch is short.
    """

    examples: int
    batch_size: int
    accumulate: int
    processes: int
    seed: int

    def passes(self, steps: range, process: int) -> range:
        """The numbers of the passes that one process makes in these steps."""
        in_step = self.accumulate * self.processes
        return range(steps.start * in_step + process, steps.stop * in_step, self.processes)

    def __getitem__(self, number: int) -> list[Key]:
        """The examples of one pass."""
        size = self.batch_size // (self.accumulate * self.processes)
        places = (divmod(position, self.examples) for position in range(number * size, (number + 1) * size))
        return [(int(_shuffled(self.examples, self.seed, epoch)[place]), epoch) for epoch, place in places]


def training_batches(task: Task, steps: range, accelerator: Accelerator) -> Generator[tuple[dict[str, Any], list[str]]]:
    """This process's batches on the device, each with why any of its examples had to be replaced."""
    config, context, examples = task.config, task.context, task.examples
    order = BatchOrder(len(examples), config.batch_size, config.accumulate, accelerator.num_processes, context.seed)
    on_cuda = context.device.type == "cuda"
    loader = DataLoader(
        order,
        batch_size=None,
        sampler=order.passes(steps, accelerator.process_index),
        num_workers=context.workers,
        collate_fn=functools.partial(_load_batch, examples),
        pin_memory=on_cuda,
        generator=torch.Generator(),  # Else starting a loader would take a draw from the run's own stream.
    )
    for batch, reasons in loader:
        if batch is None:
            raise InputError(f"too many training images in a row cannot be used; the first: {reasons[0]}")
        yield send_to_device(batch, context.device, non_blocking=on_cuda), reasons


def _load_batch(examples: Examples, keys: Sequence[Key]) -> tuple[dict[str, Any] | None, list[str]]:
    """Errors travel as values, since a loader would wrap a worker's in its traceback."""
    prepare_worker()
    loaded, reasons = [], []
    for index, epoch in keys:
        for offset in range(_MAX_BAD_IN_A_ROW):
            try:
                loaded.append(examples.load((index + offset) % len(examples), epoch))
                break
            except InputError as error:
                reasons.append(str(error))
        else:
            return None, reasons
    return examples.collate(loaded), reasons


@functools.lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)
