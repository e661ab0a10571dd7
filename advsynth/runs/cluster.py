"""Running tasks on a Dask cluster whose workers share the source, the output and the cache with this machine."""

import asyncio
import threading
import uuid
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from typing import Any, TypeVar

from advsynth.errors import AdvsynthError, InputError, MissingExtraError
from advsynth.runs.executor import Executor, Start

T = TypeVar("T")

_CONNECT_S = 15
# Enough for the scheduler to keep every thread fed, and few enough that a stopped run leaves little in flight.
_TASKS_A_THREAD = 3
_FAILED_ROUNDS = 5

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


class DaskExecutor(Executor):
    """Tasks on a cluster's workers, which may join and leave while it runs. Each has a memory limit of its own."""

    def __init__(self, start: Start, client: Any) -> None:
        super().__init__(start)
        self._client, self._run, self._submitted = client, uuid.uuid4().hex, 0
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
                local.set_exception(BrokenExecutor())
            except BaseException as error:
                local.set_exception(_explained(error))
            finally:
                self._held.discard(remote)

        # A closure, so that Dask does not search the task's labels for futures and keys.
        run, start = self._run, self._start
        remote = self._client.submit(lambda: _work(run, start)(task), key=f"advsynth-{run}-{self._submitted}")
        self._held.add(remote)
        remote.add_done_callback(settle)
        return local


def map_on_devices(
    client: Any, work: Callable[[T], object], chunks: Iterable[T], device_of: Callable[[], Hashable]
) -> Iterator[T]:
    """Do the chunks on one worker for each device, so that a GPU holds one model. Yields each when it is done.

    Args:
        device_of: Called on every worker. Those that give the same value share a device; None is no device.
            Once no worker has one, the chunks that are left are not done.
    """
    waiting, failed_rounds = deque(chunks), 0
    chosen: dict[Hashable, str] = {}

    async def in_thread(function: Callable[..., Any], given: dict[str, T] | None, dask_worker: Any) -> Any:
        # `Client.run` calls this in the worker's event loop, which has to go on answering the scheduler.
        return await asyncio.to_thread(function, *([given[dask_worker.address]] if given else []))

    while waiting:
        client.wait_for_workers(1)
        devices = client.run(in_thread, device_of, None, on_error="return")
        chosen = {device: worker for device, worker in chosen.items() if worker in devices}
        for worker, device in devices.items():
            if device is not None and not isinstance(device, Exception):
                chosen.setdefault(device, worker)
        if not chosen:
            return
        given = {worker: waiting.popleft() for worker in chosen.values() if waiting}
        outcomes = client.run(in_thread, work, given, workers=list(given), on_error="return")
        errors = {worker: outcome for worker, outcome in outcomes.items() if isinstance(outcome, Exception)}
        failed_rounds = failed_rounds + 1 if errors else 0
        for worker, error in errors.items():
            if not isinstance(error, OSError) or failed_rounds == _FAILED_ROUNDS:  # An OSError is a lost worker.
                raise _explained(error)
            waiting.append(given.pop(worker))
        yield from given.values()


def _explained(error: BaseException) -> AdvsynthError:
    if isinstance(error, AdvsynthError):
        return error
    return AdvsynthError(f"the cluster failed ({error!r}); the same command resumes")


def _work(run: str, start: Start) -> Callable[[Any], Any]:
    """The run's function for this thread of a worker. Stylisers hold state, so threads share none."""
    if getattr(_own, "run", None) != run:
        _own.work, _own.run = start(), run
    return _own.work
