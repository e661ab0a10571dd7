"""The output folder: whose it is, which run it holds, and what of that run is done.

Its hidden ``.advsynth`` folder holds the lock, ``identity.json`` (what the run is), the journal, and, only while the
run is unfinished, ``working`` (the files that workers may have written). A run that is being replaced waits there too,
until the new one has its first image.
"""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import Any

from filelock import FileLock, Timeout

from advsynth.errors import OutputError
from advsynth.files import LITTER, PARTIAL_SUFFIX, write_whole
from advsynth.synthesis.journal import Journal

FORMAT_VERSION = 1
STATE = ".advsynth"

_FOLDERS = ("images", "annotations", "labels", "layers", "card")
_FILES = ("run.json", "enhance.json", "README.md", "croissant.json", "data.yaml", "recipe.yaml")


class OtherRunError(OutputError):
    """The folder holds something that this run must not be mixed with."""


class OtherVersionsError(OtherRunError):
    """The folder holds this very run, unfinished, but other versions began it."""


def default_folders(recipe_name: str, overwrite: bool) -> Iterator[Path]:
    """Where a run with no `out` may go: the folders of earlier runs of this recipe, then the first free name."""
    base = "advsynth-" + re.sub(r"[^\w.-]+", "-", recipe_name)[:64].strip("-.")
    taken = set() if overwrite else {path.name for path in Path().glob(f"{base}*")}
    numbered = {base: 1} | {
        name: int(name[len(base) + 1 :]) for name in taken if re.fullmatch(r"-\d+", name[len(base) :])
    }
    yield from (Path(name) for name in sorted(numbered, key=numbered.__getitem__) if name in taken)
    names = [base, *(f"{base}-{number}" for number in range(2, len(taken) + 2))]
    yield Path(next(name for name in names if name not in taken))


def is_inside(name: str) -> bool:
    """Whether a path that was read from a file stays in the output folder."""
    path = PurePath(name)
    return bool(path.parts) and not path.anchor and ".." not in path.parts


class OutputFolder:
    """A folder that is advsynth's own, or can become so. Making this object changes nothing on disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.state = path / STATE
        self.journal = Journal(self.state / "journal")
        self._working = self.state / "working"
        # An earlier run is whole in the first. It is in the second while it is moved, so a kill loses none of it.
        self._replaced, self._moving = self.state / "replaced", self.state / "moving"

    @property
    def unfinished(self) -> bool:
        """Whether a run is at work here, or was stopped."""
        return self._working.exists()

    @property
    def has_images(self) -> bool:
        """Whether there is anything to lose."""
        return any(files for _, _, files in os.walk(self.path / "images"))

    def check_ours(self) -> None:
        """Refuse a file, or a folder with things in it that advsynth did not write."""
        if self.path.exists() and not self.path.is_dir():
            raise OtherRunError(f"{self.path} is a file; --out takes a folder")
        if self.path.is_dir() and not self.state.is_dir() and {each.name for each in self.path.iterdir()} - LITTER:
            copied = (self.path / "run.json").is_file() and (self.path / "recipe.yaml").is_file()
            why = (
                f"is a copy without the {STATE} folder that resuming needs"
                if copied
                else "is not empty and advsynth did not write it"
            )
            raise OtherRunError(f"{self.path} {why}; choose another --out")

    def identity(self) -> dict[str, Any]:
        """What the run in this folder is; empty if that is not known."""
        try:
            identity = dict(json.loads((self.state / "identity.json").read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}
        if identity.pop("format_version", None) != FORMAT_VERSION:
            raise OtherRunError(f"{self.path} was written by a newer advsynth; upgrade, or choose another --out")
        return identity

    def other_run(self, what_differs: str) -> OtherRunError:
        """The error for a folder whose run is not this one."""
        return OtherRunError(
            f"{self.path} holds another run ({what_differs}); choose another --out, or replace it with --overwrite"
        )

    def check_identity(self, identity: Mapping[str, Any]) -> None:
        """Refuse a folder with images from other settings."""
        held = self.identity()
        if held == identity or not self.has_images:
            return
        differing = [name for name in identity if held.get(name) != identity[name]]
        if differing != ["versions"] or not isinstance(held.get("versions"), dict):
            raise self.other_run(f"not the same {', '.join(differing)}" if held else "its record is lost")
        then = ", ".join(
            f"{name} {was}" for name, was in held["versions"].items() if identity["versions"].get(name) != was
        )
        if self.unfinished:
            raise OtherVersionsError(
                f"{self.path} was begun with other versions ({then}), which may draw other pixels; go back to those "
                "to resume it, or start again with --overwrite or another --out"
            )
        raise self.other_run(f"made with other versions: {then}")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. The operating system holds the lock, so it ends with this process."""
        self.state.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.state / "lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise OutputError(f"another run is writing {self.path}; wait for it, or choose another --out") from None
        try:
            self.settle()
            yield
        finally:
            try:
                self.settle()
            finally:
                lock.release()

    def start_afresh(self, identity: Mapping[str, Any]) -> None:
        """Empty the folder for a new run. Images of an earlier one are only set aside: see `settle`."""
        if self.has_images:
            self._moving.mkdir()
            for path in self._run_paths():
                path.rename(self._moving / path.name)
            self._moving.rename(self._replaced)
        else:
            self._clear()
        self.journal = Journal(self.state / "journal")
        write_whole(self.state / "identity.json", json.dumps({"format_version": FORMAT_VERSION, **identity}, indent=1))

    def settle(self) -> None:
        """Delete a run that was set aside if the new one has finished an image, and otherwise put it back."""
        if self._replaced.exists():
            journal = Journal(self.journal.path)
            journal.scan()
            if len(journal):
                shutil.rmtree(self._replaced)
            else:
                self._clear()
                self._replaced.rename(self._moving)
        if self._moving.exists():
            for path in sorted(self._moving.iterdir(), key=lambda path: path.name == "images"):
                path.rename((self.path if path.name in (*_FOLDERS, *_FILES) else self.state) / path.name)
            self._moving.rmdir()

    def _run_paths(self) -> list[Path]:
        """The images go first and come back last, so that they are never seen without their records."""
        records = set(self.state.iterdir()) - {self.state / "lock", self._replaced, self._moving}
        return [*filter(os.path.lexists, (self.path / name for name in (*_FOLDERS, *_FILES))), *records]

    def _clear(self) -> None:
        for path in self._run_paths():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()

    def announce(self, names: Iterable[str]) -> None:
        """Note the files that workers are about to write, so that `tidy` can tell them from the user's."""
        with self._working.open("a", encoding="utf-8") as file:
            file.writelines(f"\n{name}" for name in names)

    def tidy(self) -> None:
        """Remove what stopped runs and dead workers left: half-written files, and those of no finished image."""
        strays = set(self._working.read_text(encoding="utf-8", errors="replace").split("\n"))
        for head in self.journal.heads():
            strays.difference_update(head.files)
        self.remove(strays)
        for partial in self.path.glob(f".*{PARTIAL_SUFFIX}"):
            partial.unlink()
        for top in (*_FOLDERS, STATE):
            for folder, _, names in os.walk(self.path / top, topdown=False):
                for name in names:
                    if name.startswith(".") and name.endswith(PARTIAL_SUFFIX):
                        Path(folder, name).unlink()
                with suppress(OSError):
                    Path(folder).rmdir()

    def remove(self, names: Iterable[str]) -> None:
        """Remove those of these files that exist."""
        for name in filter(is_inside, names):
            if os.path.isfile(self.path / name):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
                (self.path / name).unlink()

    def mark_finished(self) -> None:
        """End the work that `announce` began."""
        self._working.unlink(missing_ok=True)
