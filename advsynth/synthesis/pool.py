"""Where tasks run on this machine: in worker processes that are replaced when they die, or in this process.

The workers are plain subprocesses, one task at a time each. Unlike a `ProcessPoolExecutor`'s, one that dies takes no
other task with it, they end when their parent is killed, and they do not import the user's script again.
"""

import math
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import psutil

from advsynth.errors import AdvsynthError

# Picklable, and called once in each worker to make the function that is given the tasks.
Start = Callable[[], Callable[[Any], Any]]

_IDLE_WORKER_BYTES = 250_000_000
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)


class WorkerDiedError(AdvsynthError):
    """A worker ended while it held a task."""


class Pool(Protocol):
    """Something that runs tasks."""

    @property
    def slots(self) -> int:
        """How many tasks keep it busy."""

    @property
    def memory_bytes(self) -> float:
        """How much the tasks in flight may need together."""

    def submit(self, task: Any) -> Future[Any]:
        """Start a task. The future raises `WorkerDiedError` if its worker dies."""

    def close(self) -> None:
        """Stop, without waiting for the tasks in flight."""


def usable_cores() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def usable_memory_bytes() -> float:
    """The memory that a run may take: most of what is free, within its container's limit."""
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()) - psutil.Process().memory_info().rss)
    return 0.8 * free


def default_workers() -> int:
    """One worker a core, unless their libraries alone would take half of the memory."""
    return max(1, min(usable_cores(), int(usable_memory_bytes() / 2 / _IDLE_WORKER_BYTES)))


class InlinePool:
    """Runs each task at once, in this process."""

    slots = 1
    memory_bytes = math.inf

    def __init__(self, start: Start) -> None:
        self._work = start()

    def submit(self, task: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(self._work(task))
        return future

    def close(self) -> None:
        """There is nothing to stop."""


class ProcessPool:
    """Worker processes, each started when it is first needed and tended by a thread."""

    def __init__(self, start: Start, workers: int) -> None:
        self.slots = 2 * workers
        self.memory_bytes = usable_memory_bytes() - workers * _IDLE_WORKER_BYTES
        self._start = start
        self._threads = ThreadPoolExecutor(workers)
        self._own = threading.local()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._starting = threading.Lock()
        self._closed = False

    def submit(self, task: Any) -> Future[Any]:
        return self._threads.submit(self._run, task)

    def close(self) -> None:
        with self._starting:
            self._closed = True
        for process in self._processes:
            process.kill()
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes:
            _reap(process)

    def _run(self, task: Any) -> Any:
        process = getattr(self._own, "process", None)
        if process is None or process.returncode is not None:
            process = self._own.process = self._spawn()
            _ask(process, self._start)
        return _ask(process, task)

    def _spawn(self) -> subprocess.Popen[bytes]:
        with self._starting:
            if self._closed:
                raise WorkerDiedError("the run has ended")
            self._processes.append(
                subprocess.Popen(
                    [sys.executable, "-P", "-c", f"import {__name__} as pool; pool.serve()"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                    # Ctrl-C then reaches only the parent, which ends its workers.
                    start_new_session=True,
                )
            )
            return self._processes[-1]


def _ask(process: subprocess.Popen[bytes], message: object) -> Any:
    assert process.stdin and process.stdout
    try:
        pickle.dump(pickle.dumps(message), process.stdin)
        process.stdin.flush()
        result, error = pickle.load(process.stdout)
    except (EOFError, OSError, pickle.UnpicklingError):
        status = _reap(process)
        raise WorkerDiedError(f"signal {-status}" if status < 0 else f"status {status}") from None
    if error is not None:
        raise error
    return result


def _reap(process: subprocess.Popen[bytes]) -> int:
    for pipe in filter(None, (process.stdin, process.stdout)):
        with suppress(OSError):
            pipe.close()
    return process.wait()


def serve() -> None:
    """A worker's life: the first message on standard input says how to start, and the rest are tasks."""
    answers = os.fdopen(os.dup(1), "wb")
    # Whatever a library prints must not get in among the answers.
    os.dup2(2, 1)
    messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(messages,), daemon=True).start()
    work = None
    while True:
        result = failure = None
        try:
            message = pickle.loads(messages.get())
            if work is None:
                work = message()
            else:
                result = work(message)
        except (AdvsynthError, OSError) as error:
            failure = error
        with suppress(BrokenPipeError):
            pickle.dump((result, failure), answers)
            answers.flush()


def _listen(messages: queue.SimpleQueue[bytes]) -> None:
    """The pipe closes when the parent ends, however it ends. The worker then stops at once, even within a task."""
    try:
        with os.fdopen(os.dup(0), "rb") as pipe:
            while True:
                messages.put(pickle.load(pipe))
    finally:
        os._exit(0)
