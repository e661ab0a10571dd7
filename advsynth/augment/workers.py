"""Where this code is running: in which loader worker, and on which rank. Imports no torch of its own accord."""

import functools
import gc
import os
import sys
from typing import Any

import cv2


def worker_info() -> Any:
    """Torch's description of this DataLoader worker, or None outside one."""
    data = sys.modules.get("torch.utils.data")
    return data.get_worker_info() if data else None


def rank() -> int:
    """This process's place in distributed training; 0 on its own."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank()
    return int(os.environ.get("RANK") or 0)


def prepare_worker() -> None:
    """Set up a loader worker, once, and leave any other process as it is."""
    if worker_info():
        _prepare(os.getpid())


@functools.cache
def _prepare(pid: int) -> None:
    # 0 and not 1, which would wait for the pool's threads: a forked worker does not have them.
    cv2.setNumThreads(0)
    # A full collection would touch, and so copy, every object that the worker shares with its parent.
    gc.freeze()
