"""Feeding tasks to a pool, within its memory, and outliving its workers."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, TypeVar

from advsynth.synthesis.pool import Pool, WorkerDiedError

T = TypeVar("T")

_DEATHS_IN_A_ROW = 10


def dispatch(pool: Pool, tasks: Iterable[T], needs_bytes: Callable[[T], float]) -> Iterator[tuple[T, Any]]:
    """Yield each task with its result, in the order in which they end.

    A task whose worker dies gets one more try with the pool to itself, since it may have died of its neighbours'
    memory. If that dies too, its result is the `WorkerDiedError`.
    """
    waiting = deque(tasks)
    suspects: deque[T] = deque()
    flight: dict[Future[Any], tuple[T, float]] = {}
    deaths = 0
    while waiting or flight or suspects:
        alone = bool(suspects) and not flight
        if alone:
            suspect = suspects.popleft()
            flight[pool.submit(suspect)] = suspect, 0.0
        while waiting and not (alone or suspects) and len(flight) < pool.slots:
            need = needs_bytes(waiting[0])
            if flight and need + sum(taken for _, taken in flight.values()) > pool.memory_bytes:
                break
            task = waiting.popleft()
            flight[pool.submit(task)] = task, need
        for future in wait(flight, return_when=FIRST_COMPLETED).done:
            task, _ = flight.pop(future)
            try:
                result = future.result()
            except WorkerDiedError as error:
                if not alone:
                    suspects.append(task)
                    continue
                result, deaths = error, deaths + 1
                if deaths == _DEATHS_IN_A_ROW:
                    raise WorkerDiedError(
                        f"workers died on {deaths} images in a row ({error}); --workers 1 may show why"
                    ) from None
            else:
                deaths = 0
            yield task, result
