"""Finishing the depth of many images ahead of time, on several processes."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from advsynth.datasets import ImageRecord, read_photo
from advsynth.depth.export import DepthExport
from advsynth.depth.provider import DepthProvider
from advsynth.errors import InputError
from advsynth.progress import OnProgress, quiet
from advsynth.runs import WorkerDiedError, local_executor
from advsynth.scene import ScaleSource

# Starting a process takes about as long as this many small images do.
_IMAGES_PER_WORKER = 16


class DepthResult(NamedTuple):
    """The result for one image.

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
    export: DepthExport | None = None,
    on_progress: OnProgress = quiet,
) -> list[DepthResult]:
    """Make later calls of `provider.get` cache hits, as far as the cache's size limit allows.

    Returns:
        A result for each record, in order. A bad image or map, or a dead worker, is its `problem` and stops nothing.
    """
    records = list(records)
    results = {source: DepthResult(*stored) for source, stored in export.resume(records).items()} if export else {}
    pending = [record for record in records if record.source not in results]
    provider.prepare(pending, on_progress)
    on_progress("depth", 0, len(pending))
    finish = partial(_finish, provider, export)
    with local_executor(lambda: finish, min(workers, len(pending) // _IMAGES_PER_WORKER)) as executor:
        for done, (record, made) in enumerate(executor.map(pending), 1):
            if isinstance(made, WorkerDiedError):
                made = DepthResult(record.source, problem=f"{record.source}: {made}"), None
            results[record.source], line = made
            if export and line:
                export.directory.done(record.source, line)
            on_progress("depth", done, len(pending))
    return [results[record.source] for record in records]


def _finish(
    provider: DepthProvider, export: DepthExport | None, record: ImageRecord
) -> tuple[DepthResult, bytes | None]:
    """The image's result, and its journal line if it was exported."""
    try:
        photo = read_photo(record)
        depth, camera = provider.get(record, photo)
    except InputError as error:
        return DepthResult(record.source, problem=str(error)), None
    sample = depth.inverse[::8, ::8].astype(np.float32)
    solid = sample[sample > 0]
    result = DepthResult(record.source, depth.scale_source, 1 / float(np.median(solid)) if solid.size else None)
    return result, export.write(record, photo, depth, camera).line(result) if export else None
