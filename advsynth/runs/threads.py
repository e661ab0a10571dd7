"""Keeping a model fed: other threads read and render while it runs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from advsynth.runs.resources import usable_cores

Item = TypeVar("Item")
Made = TypeVar("Made")

_MOST_THREADS = 8


def prefetch(make: Callable[[Item], Made], items: Iterable[Item], ahead: int = _MOST_THREADS) -> Iterator[Made]:
    """`map` on threads, in order, holding no more than `ahead` results in advance."""
    with ThreadPoolExecutor(min(ahead, _MOST_THREADS, usable_cores())) as pool:
        waiting: deque[Future[Made]] = deque()
        for item in items:
            waiting.append(pool.submit(make, item))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Lists of `size` items; the last may be shorter."""
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch
