"""Keeping a detector fed: files are read, and weather rendered, on other threads while it runs."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from advsynth.datasets import read_photo
from advsynth.datasets.records import ImageRecord
from advsynth.errors import InputError
from advsynth.evaluation.predictors.base import UNKNOWN_COST, Prediction, Predictor
from advsynth.progress import OnProgress

Item = TypeVar("Item")
Made = TypeVar("Made")

_THREADS = min(8, os.cpu_count() or 1)


@dataclass(frozen=True, slots=True)
class Run:
    """What a detector found, by the `source` of each image that could be read, and what that cost."""

    predictions: dict[str, Prediction]
    skipped: list[dict[str, str]]
    speed: dict[str, Any]


def ahead(make: Callable[[Item], Made], items: Iterable[Item], depth: int = _THREADS) -> Iterator[Made]:
    """`map` on threads, in order, holding no more than `depth` results in advance."""
    with ThreadPoolExecutor(min(depth, _THREADS)) as pool:
        waiting: deque[Future[Made]] = deque()
        for item in items:
            waiting.append(pool.submit(make, item))
            if len(waiting) > depth:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Lists of `size` items; the last may be shorter."""
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


def readable(
    images: Sequence[ImageRecord], load: Callable[[ImageRecord], Made], skipped: list[dict[str, str]], depth: int
) -> Iterator[tuple[ImageRecord, Made]]:
    """Each record with what `load` makes of it. Those that it refuses are added to `skipped`, unless all are."""

    def attempt(record: ImageRecord) -> Made | InputError:
        try:
            return load(record)
        except InputError as error:
            return error

    for record, loaded in zip(images, ahead(attempt, images, depth), strict=True):
        if isinstance(loaded, InputError):
            skipped.append({"source": record.source, "reason": str(loaded).removeprefix(f"{record.source}: ")})
        else:
            yield record, loaded
    if len(skipped) == len(images):
        raise InputError(f"none of the {len(images)} images can be used: {': '.join(skipped[0].values())}")


def run_detector(
    predictor: Predictor, images: Sequence[ImageRecord], count_flops: bool, on_progress: OnProgress
) -> Run:
    """Run it on every image. The speed counts resizing and box decoding, but not reading files nor the first batch."""
    predictions: dict[str, Prediction] = {}
    skipped: list[dict[str, str]] = []
    cost = UNKNOWN_COST
    timings = []
    on_progress("detecting", 0, len(images))
    photos = readable(images, read_photo, skipped, max(predictor.batch_size, 2))
    for batch in batched(photos, predictor.batch_size):
        start = time.perf_counter()
        found = predictor.predict([photo.pixels for _, photo in batch])
        timings.append((len(batch), time.perf_counter() - start))
        predictions.update(zip((record.source for record, _ in batch), found, strict=True))
        if count_flops and len(timings) == 1:
            cost = predictor.cost(batch[0][1].pixels)
        on_progress("detecting", len(predictions) + len(skipped), len(images))
    on_progress("detecting", len(images), len(images))
    frames, seconds = map(sum, zip(*(timings[1:] or timings), strict=True))
    return Run(predictions, skipped, {"fps": frames / max(seconds, 1e-9), "batch_size": predictor.batch_size, **cost})
