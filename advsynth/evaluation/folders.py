"""The folders that reports are written to. One that holds anything else is never touched."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from advsynth.errors import InputError, OutputError
from advsynth.files import LITTER

FORMAT_VERSION = 1
MARK = ".advsynth-report"


def check_free(out: Path, command: str) -> None:
    """Raise unless `out` is missing, empty or an earlier output of `command`."""
    if out.exists() and not out.is_dir():
        raise OutputError(f"{out} is a file; --out takes a folder")
    if out.is_dir() and not (out / MARK / command).is_dir() and {path.name for path in out.iterdir()} - LITTER:
        raise OutputError(f"{out} holds files that `advsynth {command}` did not write; choose another --out")


@contextmanager
def claimed(out: Path, command: str) -> Iterator[Path]:
    """Hold `out` for `command`, and yield a hidden folder in it for the command's own use."""
    check_free(out, command)
    private = out / MARK / command
    private.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(out / MARK / "lock").acquire(blocking=False)
    except Timeout:
        raise OutputError(f"another advsynth is writing to {out}") from None
    with held:
        yield private


def check_version(record: Mapping[str, Any], where: object) -> None:
    """Raise if a newer advsynth wrote the record."""
    version = record.get("format_version", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise InputError(
            f"{where} has format version {version!r}, and this advsynth reads {FORMAT_VERSION}; upgrade it"
        )
