"""Running tasks on a Dask cluster whose workers share the source, the output and the cache with this machine."""

import math
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from advsynth.errors import AdvsynthError, InputError, MissingExtraError
from advsynth.synthesis.pool import Start, WorkerDiedError

_CONNECT_S = 15
# Enough for the scheduler to keep every thread fed, and few enough that a stopped run leaves little in flight.
_TASKS_A_THREAD = 3

_own = threading.local()


def connect(address: str) -> Any:
    """A client of the scheduler at `address`, to be used in a `with` block."""
    try:
        from distributed import Client
        from distributed.comm import get_address_host_port
    except ImportError:
        raise MissingExtraError("cluster", "--cluster") from None
    try:
        # Given a malformed address, a client fails halfway and then hangs the interpreter's exit.
        get_address_host_port(address)
    except (ValueError, NotImplementedError):
        raise InputError(f"--cluster takes a scheduler's address, as in tcp://HOST:8786, not {address!r}") from None
    try:
        return Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {' '.join(str(error).split())}") from None


class ClusterPool:
    """Tasks on a cluster's workers, which may join and leave while it runs."""

    # Each Dask worker has a memory limit of its own, and is restarted past it.
    memory_bytes = math.inf

    def __init__(self, client: Any, start: Start) -> None:
        self.slots = _TASKS_A_THREAD
        self._client, self._start = client, start
        self._run = uuid.uuid4().hex
        self._submitted = 0
        # Dask drops a task when nothing refers to its future.
        self._held: set[Any] = set()

    def submit(self, task: Any) -> Future[Any]:
        from distributed import KilledWorker

        if self._submitted % self.slots == 0:
            self.slots = _TASKS_A_THREAD * max(1, sum(self._client.nthreads().values()))
        self._submitted += 1
        local: Future[Any] = Future()

        def settle(remote: Any) -> None:
            try:
                local.set_result(remote.result())
            except KilledWorker:
                local.set_exception(WorkerDiedError("Dask gave up on it"))
            except AdvsynthError as error:
                local.set_exception(error)
            except BaseException as error:
                local.set_exception(AdvsynthError(f"the cluster failed ({error!r}); the same command resumes"))
            finally:
                self._held.discard(remote)

        # A closure, so that Dask does not search the task's labels for futures and keys.
        run, start = self._run, self._start
        remote = self._client.submit(lambda: _work(run, start)(task), key=f"advsynth-{run}-{self._submitted}")
        self._held.add(remote)
        remote.add_done_callback(settle)
        return local

    def close(self) -> None:
        """The tasks in flight are dropped when the client closes."""


def _work(run: str, start: Start) -> Callable[[Any], Any]:
    """The run's function for this thread of a worker. Augmentation pipelines hold state, so threads share none."""
    if getattr(_own, "run", None) != run:
        _own.work, _own.run = start(), run
    return _own.work
