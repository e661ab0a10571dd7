"""Which epoch an item of a dataset belongs to, whether or not the training loop says."""

import traceback
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import fetch

from advsynth.augment.workers import rank, worker_info

_WORKER_COUNTS = 17
_EPOCHS_A_RANK = 2**16


class Epochs:
    """The epoch that was fixed or else, for each item, how often DataLoaders have asked for it.

    Both lie in shared memory, so that running workers see a change and new workers go on where the last ones stopped.
    """

    def __init__(self, items: int) -> None:
        self._rank = rank()  # A spawned worker has no process group to ask.
        self._fixed = torch.tensor(-1).share_memory_()
        self._passes = torch.zeros(_WORKER_COUNTS, items, dtype=torch.int16).share_memory_()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._fixed.share_memory_()
        self._passes.share_memory_()

    def fix(self, epoch: int) -> None:
        """Give every item this epoch from now on."""
        self._fixed.fill_(epoch)

    def take(self, index: int) -> int:
        """The epoch of an item that is being read. A read outside a loader is of epoch 0, and moves nothing on."""
        if self._fixed >= 0 or not _in_loader():
            return max(int(self._fixed), 0)
        # Loaders with different numbers of workers count apart, so that each gives the same series.
        worker = worker_info()
        passes = self._passes.numpy()[min(worker.num_workers, _WORKER_COUNTS - 1) if worker else 0].view(np.uint16)
        epoch = int(passes[index])
        passes[index] = (epoch + 1) % _EPOCHS_A_RANK
        # A rank counts only the passes in which an image fell to it, so two would otherwise draw the same weather.
        return (rank() or self._rank) * _EPOCHS_A_RANK + epoch


def _in_loader() -> bool:
    """Whether a DataLoader is asking. Through a ConcatDataset and with no workers, only the call stack shows it."""
    return any(frame.f_globals is vars(fetch) for frame, _ in traceback.walk_stack(None))
