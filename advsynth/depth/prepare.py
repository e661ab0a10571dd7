"""Finishing the depth of many images ahead of time, on several processes."""

import multiprocessing
import os
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from advsynth.datasets import ImageRecord, read_photo
from advsynth.depth.export import Export
from advsynth.depth.provider import DepthProvider
from advsynth.errors import AdvsynthError, InputError
from advsynth.progress import OnProgress, quiet
from advsynth.scene import ScaleSource

# Starting a process takes about as long as this many small images do.
_IMAGES_PER_WORKER = 16


@dataclass(frozen=True, slots=True)
class DepthResult:
    """What came of one image.

    Attributes:
        median_m: The median distance of all but the sky; None if there is only sky.
        problem: Why it has no depth, if it has none.
    """

    source: str
    scale_source: ScaleSource | None = None
    median_m: float | None = None
    problem: str | None = None


def fill_cache(
    provider: DepthProvider,
    records: Iterable[ImageRecord],
    *,
    workers: int = 1,
    export: Export | None = None,
    on_progress: OnProgress = quiet,
) -> list[DepthResult]:
    """Make every later `provider.get` a cache hit. A bad image or map is reported and stops nothing else.

    Workers are spawned, so a script that asks for several needs the usual ``if __name__ == "__main__":``.
    """
    records = list(records)
    provider.prepare(records, on_progress)
    outcomes: list[DepthResult] = []
    on_progress("depth", 0, len(records))
    for outcome in _finish_all(provider, records, min(workers, len(records) // _IMAGES_PER_WORKER), export):
        outcomes.append(outcome)
        on_progress("depth", len(outcomes), len(records))
    return outcomes


def _finish_all(
    provider: DepthProvider, records: list[ImageRecord], workers: int, export: Export | None
) -> Iterator[DepthResult]:
    finish = partial(_finish, provider, export)
    if workers <= 1:
        yield from map(finish, records)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), initializer=_start_worker)
    try:
        yield from pool.map(finish, records, chunksize=4)
    except BrokenProcessPool as error:
        raise AdvsynthError(
            "a depth worker died, perhaps for lack of memory. What is done is cached: run again with fewer --workers"
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _finish(provider: DepthProvider, export: Export | None, record: ImageRecord) -> DepthResult:
    try:
        photo = read_photo(record)
        depth, camera = provider.get(record, photo)
    except InputError as error:
        return DepthResult(record.source, problem=str(error))
    if export:
        export.write(record, photo.pixels, depth, camera)
    sample = depth.inverse[::8, ::8].astype(np.float32)
    solid = sample[sample > 0]
    return DepthResult(record.source, depth.scale_source, 1 / float(np.median(solid)) if solid.size else None)


def _start_worker() -> None:
    cv2.setNumThreads(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A pool's workers would otherwise wait for ever on a parent that was killed."""
    parent = multiprocessing.parent_process()
    if parent is not None:
        parent.join()
        os._exit(1)
