"""One walk over a source folder, which leaves out what is not part of the dataset."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from advsynth.datasets.paths import IMAGE_SUFFIXES, suffix_of
from advsynth.errors import InputError

MAX_FILES = 20_000_000

_SKIPPED_FOLDERS = {"depth", "__macosx", "__pycache__", "node_modules", "site-packages", "@eadir", "$recycle.bin"}
# What marks a Python environment, exported depth maps, an evaluation report or a training run.
_SKIP_MARKS = {"pyvenv.cfg", "conda-meta", "depth.yaml", ".advsynth-report", ".advsynth-train"}


@dataclass(slots=True)
class Tree:
    """The files under `root`, as sorted relative paths with forward slashes."""

    root: Path
    images: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)

    def with_suffix(self, *suffixes: str) -> list[str]:
        """The files, other than images, that have one of these lower-case extensions."""
        return [source for source in self.others if suffix_of(source) in suffixes]

    def source_of(self, path: Path) -> str:
        """The path relative to the root; it starts with ``../`` if it lies outside."""
        return Path(os.path.relpath(path, self.root)).as_posix()


def scan(root: Path) -> Tree:
    """List `root`, without hidden files, depth maps, Python environments and earlier advsynth output."""
    tree = Tree(root)
    _walk(tree, "", ())
    tree.images.sort()
    tree.others.sort()
    return tree


def is_output(names: Iterable[str]) -> bool:
    """Whether a folder with these entries was written by advsynth. A copy may have lost the hidden folder."""
    entries = set(names)
    return ".advsynth" in entries or {"recipe.yaml", "run.json"} <= entries


def _walk(tree: Tree, prefix: str, above: tuple[str, ...]) -> None:
    folder = tree.root / prefix
    real = os.path.realpath(folder)
    if real in above:
        return  # A link back to a folder that holds it.
    try:
        with os.scandir(folder) as listing:
            entries = list(listing)
    except OSError as error:
        raise InputError(f"cannot list {folder}: {error.strerror}") from error
    names = {entry.name for entry in entries}
    if prefix and (is_output(names) or names & _SKIP_MARKS):
        return
    if len(tree.images) + len(tree.others) + len(entries) > MAX_FILES:
        raise InputError(f"{tree.root} is past the limit of {MAX_FILES:,} files")
    for entry in entries:
        if entry.name.startswith("."):
            continue
        if not entry.is_dir():
            (tree.images if suffix_of(entry.name) in IMAGE_SUFFIXES else tree.others).append(prefix + entry.name)
        elif entry.name.lower() not in _SKIPPED_FOLDERS and entry.name != "lost+found":
            _walk(tree, f"{prefix}{entry.name}/", (*above, real))
