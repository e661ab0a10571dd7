"""Opening the output directories of advsynth 0.1 and 0.2, in which each command had records of its own."""

import json
from contextlib import suppress
from typing import Any

import yaml

from advsynth.files import write_whole
from advsynth.runs.directory import FORMAT_VERSION, OutputDirectory


def stored_identity(directory: OutputDirectory) -> dict[str, Any]:
    """The identity of the run in a directory; empty if it has none."""
    if held := directory.identity():
        return {"command": "generate", **held}
    head, mark = {"format_version": FORMAT_VERSION}, directory.path / ".advsynth-report"
    with suppress(OSError, ValueError, LookupError, TypeError, yaml.YAMLError):
        if mark.is_file():
            return head | {"command": "preview"}
        if (mark / "train").is_dir():
            return head | {"command": "train", **json.loads((mark / "train/config.json").read_bytes())}
        if mark.is_dir():
            return head | {"command": "stress" if (mark / "stress").is_dir() else "evaluate"}
        return head | {"command": "depth", **yaml.safe_load((directory.path / "depth.yaml").read_bytes())["exported"]}
    return {}


def add_records(directory: OutputDirectory) -> None:
    """Give a directory of 0.2.0 that is not a dataset its records. With no hashes, its files are never deleted."""
    if not directory.identity() and (identity := stored_identity(directory)):
        directory.commit()
        write_whole(directory.state / "identity.json", json.dumps(identity, indent=1))


def convert_stopped_run(directory: OutputDirectory) -> None:
    """Turn a stopped dataset's list of the files to come into a log. Only until then can 0.2.0 still finish it."""
    if directory.working.is_file():
        names = directory.working.read_text(encoding="utf-8", errors="replace").split("\n")
        directory.working.unlink()
        write_whole(directory.working / "0.2.0", "".join(f"\nunknown {json.dumps(name)}" for name in names))
