"""A whole run: plan it, take a folder, do what is left, and finish."""

import functools
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from advsynth.checks import whole_number
from advsynth.datasets import Problem
from advsynth.datasets.splits import named_split
from advsynth.datasets.yolo import validation_split
from advsynth.depth import DepthSettings
from advsynth.errors import InputError
from advsynth.files import write_whole
from advsynth.progress import OnProgress, quiet
from advsynth.recipes import RecipeLike, load_recipe, recipe_to_yaml
from advsynth.rendering import warm_up
from advsynth.synthesis.cluster import ClusterPool, connect
from advsynth.synthesis.dispatch import dispatch
from advsynth.synthesis.finishing import finish
from advsynth.synthesis.folder import OutputFolder, default_folders
from advsynth.synthesis.job import Job, Planned, plan_run
from advsynth.synthesis.options import Options
from advsynth.synthesis.plan import Task
from advsynth.synthesis.pool import InlinePool, Pool, ProcessPool, WorkerDiedError, default_workers, usable_memory_bytes
from advsynth.synthesis.resuming import claim
from advsynth.synthesis.stamps import Stamps
from advsynth.synthesis.worker import needs_bytes, output_files
from advsynth.synthesis.writing import ClusterWriter, Writer, Written, cannot_write

MAX_WORKERS = 1024
# Each worker that renders on a GPU holds a context of its own there.
_WORKERS_A_GPU = 4
# A styliser keeps a GPU busy by itself. A second worker decodes and encodes meanwhile.
_STYLIZING_WORKERS_A_GPU = 2
# On the CPU, each stylising worker holds torch and a network.
_STYLIZING_WORKER_BYTES = 1_000_000_000


@dataclass(frozen=True, slots=True)
class Result:
    """What a run left in `out`.

    Attributes:
        splits: Images by split.
        rendered: How many of the images this call made; the others were there.
        objects, invisible: Labels over all images, and those whose object the weather erased, dropped ones included.
        stylized, not_intact: Labels in stylised images, and those that failed the structure check.
        scale_sources: Images by where their metres came from.
        skipped: Why each photograph that could not be used was left out.
        problems: What reading the source repaired or left out.
        duplicates: Each set of identical photographs that lies in more than one split.
        notes: Whatever else went otherwise than the user may expect.
    """

    out: Path
    splits: dict[str, int]
    rendered: int
    objects: int
    invisible: int
    stylized: int
    not_intact: int
    scale_sources: dict[str, int]
    skipped: dict[str, str]
    problems: list[Problem]
    duplicates: list[list[str]]
    notes: list[str]

    @property
    def images(self) -> int:
        """How many images the dataset has."""
        return sum(self.splits.values())


def generate(
    src: str | os.PathLike[str],
    recipe: RecipeLike,
    out: str | os.PathLike[str] | None = None,
    *,
    depth: DepthSettings | str | Path = "auto",
    limit: int | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    overwrite: bool = False,
    on_progress: OnProgress = quiet,
    **options: Any,
) -> Result:
    """Write a labelled adverse-weather dataset, or resume the one in `out`.

    Args:
        src: A dataset folder, an annotation file, a folder of images or one image. It is only read.
        recipe: A preset's name, a YAML file, a mapping or a `Recipe`.
        out: By default ``advsynth-<recipe>`` in the current folder, numbered if that holds another run.
        depth: The depth settings, or just their source.
        limit: Use only this many photographs.
        workers: How many processes; by default one a core. With 1, the work is done in this process.
        cluster: The address of a Dask scheduler, whose workers then do the work.
        overwrite: Replace another run of advsynth in `out`, once a first photograph has worked. The same run is
            still resumed.
        **options: Those of `Options`: seed, image_format, format, layers, invisible, backend, orientation.

    Raises:
        InputError: The source, the recipe or an option cannot be used, or no photograph can.
        OutputError: `out` is foreign, in use or full, or holds another run.
    """
    recipe, chosen = load_recipe(recipe), Options(**options)
    if workers is not None and cluster is not None:
        raise InputError("give --workers or --cluster, not both: a cluster has its own workers")
    workers = checked_workers(workers)
    with ExitStack() as stack:
        client = None if cluster is None else stack.enter_context(connect(cluster))
        planned = plan_run(src, recipe, chosen, as_settings(depth), limit, on_cluster=client is not None)
        job = planned.job
        candidates = default_folders(recipe.name, overwrite) if out is None else [Path(out)]
        folder, stamps = stack.enter_context(claim(candidates, planned, overwrite, on_progress))
        stack.enter_context(_disk_faults(folder.path))
        pending = [task for task in planned.tasks if task.record.source not in folder.journal]
        failed: dict[str, str] = {}
        if pending:
            if not (folder.path / "recipe.yaml").exists() or not len(folder.journal):
                write_whole(folder.path / "recipe.yaml", recipe_to_yaml(job.recipe))
            folder.announce(name for task in pending for name in output_files(job, task))
            with closing(_open_pool(job, folder.path.resolve(), pending, workers, client, on_progress)) as pool:
                failed = _work(pool, job, pending, folder, stamps, on_progress)
        if not len(folder.journal):
            source, why = min(failed.items())
            raise InputError(f"none of the {len(failed):,} images could be used; {source}: {why}")
        record, edited_card = finish(folder, planned, failed, stamps, on_progress)
    counts = record["counts"]
    return Result(
        out=folder.path,
        splits=dict(counts["images"]),
        rendered=sum(len(task.outputs) for task in pending if task.record.source not in failed),
        objects=counts["objects"],
        invisible=counts["invisible"],
        stylized=sum(counts["stylized"].values()),
        not_intact=sum(counts["not_intact"].values()),
        scale_sources=dict(counts["scale_sources"]),
        skipped={each["source"]: each["reason"] for each in record["skipped"]},
        problems=planned.dataset.problems,
        duplicates=record["duplicates"],
        notes=list(_notes(planned, edited_card)),
    )


def as_settings(depth: DepthSettings | str | Path) -> DepthSettings:
    """Depth settings, from settings or from just a source."""
    return depth if isinstance(depth, DepthSettings) else DepthSettings(depth)


def checked_workers(asked: int | None) -> int | None:
    """The number of workers that the user asked for, if it can be one."""
    return None if asked is None else whole_number("the number of workers", asked, 1, MAX_WORKERS)


def local_workers(job: Job, asked: int | None) -> int:
    """How many processes a run on this machine uses."""
    most = _WORKERS_A_GPU if job.device not in (None, "cpu") else MAX_WORKERS
    if job.stylizers:
        fitting = max(1, int(usable_memory_bytes() / 2 / _STYLIZING_WORKER_BYTES))
        most = min(most, fitting if job.stylizers.device == "cpu" else _STYLIZING_WORKERS_A_GPU)
    return asked or min(default_workers(), most)


def _notes(planned: Planned, edited_card: Path | None) -> Iterator[str]:
    recipe, splits = planned.job.recipe, {task.split for task in planned.tasks}
    if recipe.splits and any(record.split for record in planned.dataset.images):
        yield "the source has splits of its own, which were kept in place of those asked for"
    elif recipe.group_by and not recipe.splits and not planned.job.yolo:
        yield "--group-by keeps groups together only in new splits, and no --splits were asked for"
    if planned.job.yolo and named_split(stand_in := validation_split(splits)) != "val":
        yield f"there is no val split, so data.yaml validates on {stand_in}"
    yield from planned.job.stylizers.notes()
    if edited_card:
        yield f"the card was written again, and your edited one is now {edited_card}"


@contextmanager
def _disk_faults(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_write(out, error) from error


def _open_pool(
    job: Job, out: Path, pending: list[Task], workers: int | None, client: Any, on_progress: OnProgress
) -> Pool:
    if client is not None:
        return ClusterPool(client, functools.partial(ClusterWriter, job, out, job.versions()))
    records = {record.source: record for task in pending for record in (task.record, *task.partners)}
    job.provider.prepare(records.values(), on_progress)
    warm_up()
    start = functools.partial(Writer, job, out)
    return InlinePool(start) if workers == 1 else ProcessPool(start, min(local_workers(job, workers), len(pending)))


def _work(
    pool: Pool, job: Job, pending: list[Task], folder: OutputFolder, stamps: Stamps, on_progress: OnProgress
) -> dict[str, str]:
    """Do the tasks and journal each. Returns why each photograph that failed did so."""
    failed = {}
    done, total = 0, sum(len(task.outputs) for task in pending)
    stage = f"writing {folder.path.resolve().name}"
    on_progress(stage, done, total)
    for task, outcome in dispatch(pool, pending, functools.partial(needs_bytes, job)):
        if isinstance(outcome, Written):
            folder.journal.append(task.record.source, outcome.line)
            stamps.add(outcome.stamps)
            if len(folder.journal) == 1:
                folder.settle()
        elif isinstance(outcome, WorkerDiedError):
            failed[task.record.source] = f"its worker died each time ({outcome})"
        else:
            failed[task.record.source] = outcome
        done += len(task.outputs)
        on_progress(stage, done, total)
    return failed
