"""What the commands that write datasets print when they end."""

import shutil
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from advsynth.cli.console import out, print_notes, print_problems, warn, warn_of_skipped
from advsynth.reports.formatting import counted

if TYPE_CHECKING:
    from advsynth.synthesis import Forecast, Result

_POLICIES = {
    "keep": "kept, with visible: false (see --invisible)",
    "ignore": "marked as ignored",
    "drop": "dropped",
}


def print_result(result: "Result", invisible: str) -> None:
    """What was written, and everything that the user should know before training on it."""
    kept = result.images - result.rendered
    earlier = f"; {kept:,} from an earlier run" if kept else ""
    out.print(f"{counted(result.images, 'image')} in {result.out} ({_listed(result.splits)}){earlier}")
    if result.objects:
        erased = f"{result.invisible:,} invisible ({result.invisible / result.objects:.1%}), {_POLICIES[invisible]}"
        out.print(f"{counted(result.objects, 'object')}: {erased if result.invisible else 'all still visible'}")
    if result.stylized:
        rate = f"{result.not_intact:,} of {counted(result.stylized, 'stylised object')}"
        out.print(f"{rate} failed the structure check ({result.not_intact / result.stylized:.1%})")
    scales = ", ".join(f"{name} for {counted(count, 'image')}" for name, count in result.scale_sources.items())
    hint = "; --camera-height or --object-size would set it" if "assumed" in result.scale_sources else ""
    out.print(f"Depth scale: {scales}{hint}")
    print_problems(problem for problem in result.problems if not problem.whole_image)
    print_notes(result.notes)
    if result.duplicates:
        example = " = ".join(result.duplicates[0][:2])
        warn(f"{counted(len(result.duplicates), 'source image')} in more than one split, such as {example}")
    warn_of_skipped([f"{source}: {why}" for source, why in result.skipped.items()], "run.json")


def print_forecast(expected: "Forecast", destination: Path) -> None:
    """Images, time and disk."""
    splits: Counter[str] = Counter()
    conditions: Counter[str] = Counter()
    for (split, condition), count in expected.images.items():
        splits[split] += count
        conditions[condition] += count
    destination = destination.absolute()
    free = shutil.disk_usage(next(path for path in (destination, *destination.parents) if path.exists())).free
    out.print(f"{counted(splits.total(), 'image')} from {counted(expected.source_images, 'source image')}")
    out.print(f"Splits: {_listed(splits)}")
    out.print(f"Conditions: {_listed(conditions)}")
    out.print(
        f"Time: about {_duration(expected.seconds)} on {counted(expected.workers, 'worker')} of this machine, "
        f"and {_duration(expected.depth_seconds)} more if depth is not cached"
    )
    out.print(
        f"Disk: about {_size(expected.disk_bytes)} of {_size(free)} free, and {_size(expected.cache_bytes)} of cache"
    )
    print_problems(expected.problems)
    if expected.disk_bytes > free:
        warn("the dataset would not fit on that disk")
    out.print("Nothing was written.")


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _size(count: float) -> str:
    return f"{max(count / 1e6, 0.1):,.1f} MB" if count < 1e9 else f"{count / 1e9:,.1f} GB"
