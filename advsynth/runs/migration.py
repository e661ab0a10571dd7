"""Opening the output directories of advsynth 0.1 and 0.2, in which each command had records of its own.

Only a dataset's records held hashes. The other files are therefore never deleted, and are renamed if in the way.
"""

import json
from contextlib import suppress
from typing import Any

import yaml

from advsynth.files import write_whole
from advsynth.runs.directory import FORMAT_VERSION, OutputDirectory


def stored_identity(directory: OutputDirectory) -> dict[str, Any]:
    """The identity of the run in a directory of any release; empty if it has none."""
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


def migrate(directory: OutputDirectory) -> None:
    """Bring the records of a locked directory up to date."""
    held = directory.identity()
    if "command" not in held and (identity := stored_identity(directory)):
        write_whole(directory.state / "identity.json", json.dumps(identity, indent=1))
        if not held:
            directory.commit()
    if (working := directory.state / "working").is_file():
        working.unlink()
        working.mkdir()
