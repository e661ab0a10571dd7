"""A worker's side of a run: make one photograph's images, put their files in place, and report."""

import errno
import re
import threading
from pathlib import Path
from typing import NamedTuple

import numpy as np

from advsynth.errors import AdvsynthError, InputError, OutputError
from advsynth.files import write_whole
from advsynth.synthesis.folder import OutputFolder
from advsynth.synthesis.job import Job
from advsynth.synthesis.journal import Head, journal_line
from advsynth.synthesis.plan import Task
from advsynth.synthesis.stamps import stamp
from advsynth.synthesis.worker import Inputs, Maker

_FOLDERS_OF_A_PATH = re.compile(r"(?<![\w.])(?:[A-Za-z]:)?[\\/](?:[^\s\\/'\"]+[\\/])+")
# Faults of one file's name. Any other fault in writing would meet every image.
_BAD_NAME = (errno.ENAMETOOLONG, errno.EILSEQ, errno.EISDIR)

_LARGEST_KEPT_BYTES = 32_000_000

_inference = threading.Lock()


class Written(NamedTuple):
    """A finished photograph: its journal line, and the stamps of the files read and written."""

    line: bytes
    stamps: list[str]


class Writer:
    """Gives each task's `Written`, or the reason why its photograph cannot be used."""

    def __init__(self, job: Job, out: Path) -> None:
        self._job, self._out = job, out
        self._maker = Maker(job)
        # glibc keeps twice the largest block that it has freed. Without this one, it gives each photograph's buffers
        # back to the system and faults them in again for the next, which takes a fifth of the time.
        np.empty(_LARGEST_KEPT_BYTES, np.uint8)

    def __call__(self, task: Task) -> Written | str:
        try:
            return self._write(task)
        except Exception as error:
            if isinstance(error, AdvsynthError) and not isinstance(error, InputError):
                raise
            return skip_reason(error, task, self._job.root)

    def _write(self, task: Task) -> Written:
        inputs = Inputs()
        files, rows, stamps = {}, [], []
        for made in self._maker.make(task, inputs):
            for name, data in made.files.items():
                files[name] = made.hashes[name]
                stamps.append(stamp(self._put(name, data).stat(), files[name]))
            rows.append(made.row)
        head = Head(task.record.source, task.key(), inputs.hashes, files)
        return Written(journal_line(head, rows), stamps + inputs.stamps)

    def _put(self, name: str, data: bytes) -> Path:
        path = self._out / name
        try:
            write_whole(path, data)
        except OSError as error:
            if error.errno in _BAD_NAME:
                raise InputError(f"{name} cannot be written: {error.strerror}") from error
            raise cannot_write(self._out, error) from error
        return path


class ClusterWriter(Writer):
    """A writer on another machine, which first makes sure that it would write what this one would."""

    def __init__(self, job: Job, out: Path, versions: dict[str, str]) -> None:
        if differing := [
            f"{name} {own}, not {versions[name]}" for name, own in job.versions().items() - versions.items()
        ]:
            raise OutputError(f"a worker has {' and '.join(sorted(differing))}; install the same versions everywhere")
        if not job.root.is_dir():
            raise OutputError(f"a worker cannot see {job.root}; the cluster needs a shared file system")
        super().__init__(job, out)
        self._identity = job.identity()

    def __call__(self, task: Task) -> Written | str:
        # Asked each time, since a worker outlives its client and the folder may have gone to another run.
        if OutputFolder(self._out).identity() != self._identity:
            raise OutputError(f"a worker cannot see this run in {self._out}; the cluster needs a shared file system")
        with _inference:
            try:
                self._job.provider.prepare([task.record, *task.partners])
            except InputError as error:
                raise OutputError(f"a worker cannot run the depth model: {error}") from error
        return super().__call__(task)


def cannot_write(out: Path, error: OSError) -> OutputError:
    """The error for a full or failing disk."""
    return OutputError(f"cannot write in {out}: {error.strerror or error}; once fixed, the same command resumes")


def skip_reason(error: Exception, task: Task, root: Path) -> str:
    """Why a photograph failed, in one line that may be published: it names no folder of this machine."""
    text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    text = " ".join(text.removeprefix(f"{task.record.source}: ").replace(str(root), root.name).split())
    return _FOLDERS_OF_A_PATH.sub("", text)[:300]
