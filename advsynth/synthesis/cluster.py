"""A dataset run on a Dask cluster: depth on one worker for each GPU, then rendering on all of them."""

import copy
import os
import socket
import threading
from dataclasses import replace
from functools import partial
from typing import Any

from advsynth.datasets import ImageRecord
from advsynth.errors import InputError, OutputError
from advsynth.progress import OnProgress
from advsynth.runs import OutputDirectory, batched
from advsynth.runs.cluster import DaskExecutor, map_on_devices
from advsynth.synthesis.job import Job
from advsynth.synthesis.plan import ImageTask, records_read
from advsynth.synthesis.worker import Worker

_IMAGES_A_CHUNK = 256

_inference = threading.Lock()


def cluster_executor(
    client: Any, job: Job, out: OutputDirectory, tasks: list[ImageTask], on_progress: OnProgress
) -> DaskExecutor:
    """Fill the depth cache on the cluster's GPUs, if a model is used and there are any, and start its workers."""
    versions, records, done = job.versions(), records_read(tasks), 0
    job.provider.check_cache_size(records)
    if job.provider.needs_inference and job.provider.settings.device != "cpu":
        for chunk in map_on_devices(client, partial(_predict, job, versions), batched(records, _IMAGES_A_CHUNK), _gpu):
            on_progress("depth model", done := done + len(chunk), len(records))
    return DaskExecutor(partial(ClusterWorker, job, out, versions), client)


class ClusterWorker(Worker):
    """A worker on another machine, which first makes sure that it would write what this one would."""

    def __init__(self, job: Job, out: OutputDirectory, versions: dict[str, str]) -> None:
        _check_machine(job, versions)
        # Whatever depth the cache still lacks is inferred on the CPU, so that a GPU never holds a second model.
        provider = copy.copy(job.provider)
        provider.settings = replace(provider.settings, device="cpu")
        # Threads of one process each get a directory, and so a log, of their own.
        super().__init__(replace(job, provider=provider), copy.copy(out))
        self._identity = job.identity()

    def __call__(self, task: ImageTask) -> bytes | str:
        # Asked each time, since a worker outlives its client and the folder may have gone to another run.
        if not self._identity.items() <= self._out.identity().items():
            raise OutputError(
                f"a worker cannot see this run in {self._out.path}; the cluster needs a shared file system"
            )
        _infer(self.job, records_read([task]))
        return super().__call__(task)


def _predict(job: Job, versions: dict[str, str], records: list[ImageRecord]) -> None:
    _check_machine(job, versions)
    _infer(job, records)


def _infer(job: Job, records: list[ImageRecord]) -> None:
    with _inference:
        try:
            job.provider.prepare(records)
        except InputError as error:
            raise OutputError(f"a worker cannot run the depth model: {error}") from error


def _check_machine(job: Job, versions: dict[str, str]) -> None:
    if differing := sorted(job.versions().items() - versions.items()):
        listed = " and ".join(f"{name} {own}, not {versions.get(name)}" for name, own in differing)
        raise OutputError(f"a worker has {listed}; install the same versions everywhere")
    if not job.root.is_dir():
        raise OutputError(f"a worker cannot see {job.root}; the cluster needs a shared file system")


def _gpu() -> tuple[str, str] | None:
    """Which GPU this worker would use, if any. Counting devices takes no memory on them."""
    import torch

    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    return (socket.gethostname(), first) if torch.cuda.device_count() else None
