"""Batches as a function of the step: the same whatever the workers, and wherever a run resumes."""

import functools
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from accelerate.utils import send_to_device
from torch.utils.data import DataLoader, Dataset

from advsynth.errors import InputError
from advsynth.training.task import Examples, RunContext

_MAX_BAD_IN_A_ROW = 20

# An example's index, and the epoch.
Key = tuple[int, int]


@dataclass(frozen=True, slots=True)
class BatchOrder:
    """An endless stream of shuffled epochs, cut into steps, and each step into passes and processes.

    A step takes the next `batch_size` examples, across the end of an epoch if need be, so no batch is short.
    """

    examples: int
    batch_size: int
    accumulate: int
    processes: int
    seed: int

    def keys(self, steps: range, process: int) -> Iterator[list[Key]]:
        """The examples of each pass that one process makes in these steps."""
        size = self.batch_size // (self.accumulate * self.processes)
        for step in steps:
            for part in range(process, self.accumulate * self.processes, self.processes):
                start = step * self.batch_size + part * size
                places = (divmod(position, self.examples) for position in range(start, start + size))
                yield [(int(_shuffled(self.examples, self.seed, epoch)[place]), epoch) for epoch, place in places]


def training_batches(
    examples: Examples, keys: Iterable[list[Key]], context: RunContext
) -> Generator[tuple[dict[str, Any], list[str]]]:
    """Each batch on the device, with why any of its examples had to be replaced."""
    on_cuda = context.device.type == "cuda"
    loader = DataLoader(
        _Batches(examples),
        batch_size=None,
        sampler=keys,
        num_workers=context.workers,
        collate_fn=_unchanged,
        pin_memory=on_cuda,
        worker_init_fn=_one_thread,
        generator=torch.Generator(),  # Else starting a loader would take a draw from the run's own stream.
    )
    for batch, reasons in loader:
        if batch is None:
            raise InputError(f"too many training images in a row cannot be used; the first: {reasons[0]}")
        yield send_to_device(batch, context.device, non_blocking=on_cuda), reasons


class _Batches(Dataset[Any]):
    """Errors travel as values, since a loader would wrap a worker's in its traceback."""

    def __init__(self, examples: Examples) -> None:
        self.examples = examples

    def __getitem__(self, keys: Sequence[Key]) -> tuple[dict[str, Any] | None, list[str]]:
        loaded, reasons = [], []
        for index, epoch in keys:
            for offset in range(_MAX_BAD_IN_A_ROW):
                try:
                    loaded.append(self.examples.load((index + offset) % len(self.examples), epoch))
                    break
                except InputError as error:
                    reasons.append(str(error))
            else:
                return None, reasons
        return self.examples.collate(loaded), reasons


@functools.lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def _unchanged(item: Any) -> Any:
    return item


def _one_thread(worker: int) -> None:
    cv2.setNumThreads(0)
