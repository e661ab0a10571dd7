"""Filling the cache with a model's output: read ahead on threads, batch by shape, skip what is there."""

import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from advsynth.datasets import ImageRecord, read_photo
from advsynth.depth.cache import DepthCache
from advsynth.depth.model import DepthModel
from advsynth.errors import InputError
from advsynth.files import file_hash
from advsynth.progress import OnProgress

if TYPE_CHECKING:
    from advsynth.depth.inference import DepthNetwork

# Decoding a large JPEG takes ten times as long as a GPU takes to see it.
_READERS = min(8, os.cpu_count() or 1)
# Inputs held back while their batches fill, in batches.
_MOST_WAITING = 8

Input = tuple[str, NDArray[np.uint8]]


def predict_missing(
    model: DepthModel, records: Iterable[ImageRecord], cache: DepthCache, device: str, on_progress: OnProgress
) -> None:
    """Cache the model's output for each readable image. If all are cached, torch is not even imported."""
    records = list(records)
    threads = ThreadPoolExecutor(_READERS)
    try:
        missing: dict[str, ImageRecord] = {}
        keys = threads.map(lambda record: _missing_key(model, record, cache), records)
        for done, (key, record) in enumerate(zip(keys, records, strict=True), 1):
            if key is not None:
                missing.setdefault(key, record)
            on_progress("checking the depth cache", done, len(records))
        if not missing:
            return
        from advsynth.depth.inference import load_network

        network = load_network(model, device)
        done = 0
        on_progress("depth model", done, len(missing))
        for batch in _batches(_inputs(network, missing.values(), model, threads), network.batch_size):
            for (key, _), prediction in zip(batch, network.predict([image for _, image in batch]), strict=True):
                cache.write(key, prediction, {})
            done += len(batch)
            on_progress("depth model", done, len(missing))
        on_progress("depth model", len(missing), len(missing))
    finally:
        threads.shutdown(cancel_futures=True)


def _missing_key(model: DepthModel, record: ImageRecord, cache: DepthCache) -> str | None:
    """The key that the record's prediction should have, unless it is cached or the file cannot be read."""
    try:
        orientation = record.orientation or read_photo(record).orientation
    except InputError:
        return None
    if (sha256 := file_hash(record.path)) is None:
        return None
    key = model.prediction_key(sha256, orientation)
    return key if cache.read(key) is None else None


def _inputs(
    network: "DepthNetwork", records: Iterable[ImageRecord], model: DepthModel, threads: ThreadPoolExecutor
) -> Iterator[Input]:
    def load(record: ImageRecord) -> Input | None:
        try:
            photo = read_photo(record)
        except InputError:
            return None
        return model.prediction_key(photo.sha256, photo.orientation), network.shrink(photo.pixels)

    ahead: deque[Future[Input | None]] = deque()
    for record in records:
        ahead.append(threads.submit(load, record))
        if len(ahead) > 2 * network.batch_size and (loaded := ahead.popleft().result()):
            yield loaded
    yield from filter(None, (future.result() for future in ahead))


def _batches(inputs: Iterable[Input], size: int) -> Iterator[list[Input]]:
    """Group inputs of one shape, holding only a bounded number back."""
    waiting: dict[tuple[int, ...], list[Input]] = defaultdict(list)
    for key, image in inputs:
        waiting[image.shape].append((key, image))
        fullest = max(waiting, key=lambda shape: len(waiting[shape]))
        if len(waiting[fullest]) >= size or sum(map(len, waiting.values())) >= _MOST_WAITING * size:
            yield waiting.pop(fullest)
    yield from waiting.values()
