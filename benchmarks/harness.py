"""What the benchmarks share: the real images, timing side by side, and a line for each target."""

import hashlib
import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path


def real_data() -> Path:
    """The folder that ADVSYNTH_REAL_DATA names. Without one, the benchmark ends and says why."""
    folder = os.environ.get("ADVSYNTH_REAL_DATA")
    if not folder:
        sys.exit("skipped: ADVSYNTH_REAL_DATA does not name a folder of real images (see docs/speed.md)")
    return Path(folder)


def real_half(weather: str, half: str) -> list[Path]:
    """The ``tuning`` or the ``reporting`` half of a real weather's images, split by a hash of the file name."""
    paths = sorted((real_data() / "adverse-real" / weather / "images").iterdir())
    return [
        path for path in paths if ("tuning", "reporting")[hashlib.sha256(path.name.encode()).digest()[0] % 2] == half
    ]


def side_by_side(
    jobs: Mapping[str, Callable[[int], object]], rounds: int, clock: Callable[[], float] = time.perf_counter
) -> dict[str, float]:
    """Median milliseconds of each job, which is given the round's number. They take turns, so drift hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for number in range(rounds + 1):
        for name, job in jobs.items():
            start = clock()
            job(number)
            times[name].append((clock() - start) * 1e3)
    return {name: statistics.median(taken[1:]) for name, taken in times.items()}


def target(name: str, figure: float, *, at_least: float | None = None, at_most: float | None = None) -> bool:
    """Print a figure beside its target, and return whether it meets it."""
    met = (at_least is None or figure >= at_least) and (at_most is None or figure <= at_most)
    bound = f"at least {at_least:g}" if at_least is not None else f"at most {at_most:g}"
    print(f"{'met   ' if met else 'MISSED'} {name}: {figure:.2f} (target: {bound})")
    return met
