"""Taking a folder for a run, and finding what is left to do in it."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from advsynth.errors import OutputError
from advsynth.progress import OnProgress
from advsynth.synthesis.folder import OtherRunError, OtherVersionsError, OutputFolder
from advsynth.synthesis.job import Planned
from advsynth.synthesis.journal import Head
from advsynth.synthesis.plan import Task
from advsynth.synthesis.stamps import Stamps
from advsynth.synthesis.worker import input_files
from advsynth.synthesis.writing import cannot_write


@contextmanager
def claim(
    candidates: Iterable[Path], planned: Planned, overwrite: bool, on_progress: OnProgress
) -> Iterator[tuple[OutputFolder, Stamps]]:
    """Lock the first folder that is free or holds this run. Its journal then has only what is still intact."""
    refusal = OutputError("there is no folder to write to")
    for path in candidates:
        with ExitStack() as stack:
            try:
                claimed = _claim(OutputFolder(path), planned, overwrite, on_progress, stack)
            except OtherVersionsError:
                raise  # The user means to resume it, and must not find the work begun again in another folder.
            except OtherRunError as error:
                refusal = error
                continue
            except OSError as error:
                raise cannot_write(path, error) from error
            yield claimed
            return
    raise refusal


def _claim(
    folder: OutputFolder, planned: Planned, overwrite: bool, on_progress: OnProgress, stack: ExitStack
) -> tuple[OutputFolder, Stamps]:
    identity, settings = planned.job.identity(), planned.job.provider.settings
    for read in (planned.src, planned.dataset.root, Path(settings.source).expanduser(), *planned.job.stylizers.paths):
        if read.exists() and read.resolve().is_relative_to(folder.path.resolve()):
            raise OtherRunError(f"the output would go over its own input, {read}; choose another --out")
    folder.check_ours()
    if not overwrite:
        # Also before the lock, so that a folder in use by a different run is passed over and not waited for.
        folder.check_identity(identity)
    stack.enter_context(folder.locked())
    stamps = Stamps(folder.path, settings.cache_dir)
    try:
        folder.check_identity(identity)
        if resumed := folder.identity() == identity:
            _keep_intact(folder, planned, stamps, on_progress)
    except OtherRunError:
        if folder.has_images and not overwrite:
            raise
        resumed = False
    if not resumed:
        folder.start_afresh(identity)
        stamps.forget()
    return folder, stamps


def _keep_intact(folder: OutputFolder, planned: Planned, stamps: Stamps, on_progress: OnProgress) -> None:
    """Old output stays only if this run would make the same. Otherwise it is another run's, and is not touched."""
    tasks = {task.record.source: task for task in planned.tasks}
    folder.journal.scan()
    total = len(folder.journal)
    if not total and not folder.unfinished:
        raise folder.other_run("its record is lost")
    for done, head in enumerate(folder.journal.heads(), 1):
        task = tasks.get(head.source)
        if task is None:
            raise folder.other_run(f"it has {head.source}, which this run does not")
        if task.key() != head.key:
            raise folder.other_run(f"the labels, the split or the share of {head.source} have changed")
        if not _same_inputs(head, task, planned, stamps):
            raise folder.other_run(f"{head.source} or its depth map has changed")
        if not all(stamps.holds(f"{folder.path}/{name}", sha256) for name, sha256 in head.files.items()):
            folder.journal.discard(head.source)
        on_progress("checking earlier work", done, total)


def _same_inputs(head: Head, task: Task, planned: Planned, stamps: Stamps) -> bool:
    for record in (task.record, *task.partners):
        if hashes := head.inputs.get(record.source):
            files = input_files(planned.job, record)
            if len(files) != len(hashes) or not all(map(stamps.holds, files, hashes)):
                return False
    return True
