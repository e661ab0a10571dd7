"""What describes a YOLO dataset as a whole: data.yaml in its usual forms, or a list of class names."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from advsynth.datasets.paths import folder_of, folder_split, name_of, stem_of
from advsynth.datasets.readers.categories import whole_number
from advsynth.datasets.readers.listing import Listing, label_bytes, label_lines
from advsynth.datasets.readers.locate import ImageIndex, listed_images
from advsynth.datasets.readers.tree import Tree, scan
from advsynth.datasets.records import Problem
from advsynth.errors import InputError

MAX_CLASSES = 100_000

_SPLIT_KEYS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_NOTHING = ("", "null", "~", "None")
_READ_KEYS = {"path", "names", "nc", "kpt_shape", "kpt_names", "flip_idx", "category_ids", "download", *_SPLIT_KEYS}


@dataclass(frozen=True, slots=True)
class DataYaml:
    """A data.yaml. Every scalar in `content` is text, so that a class called ``no`` or ``01`` keeps its name."""

    file: str
    content: dict[str, Any]

    @property
    def keypoint_shape(self) -> tuple[int, int] | None:
        """How many keypoints a row has, and how many numbers each."""
        if "kpt_shape" not in self.content:
            return None
        shape = self._integers("kpt_shape")
        if len(shape) != 2 or not 0 < shape[0] <= 10_000 or shape[1] not in (2, 3):
            raise InputError(f"{self.file}: kpt_shape must be [count, 2] or [count, 3], not {shape}")
        return shape[0], shape[1]

    def categories(self) -> list[dict[str, Any]]:
        """COCO categories whose ids are the class indices."""
        names, count = self.content.get("names"), whole_number(self.content.get("nc"))
        if not names and count and count <= MAX_CLASSES:
            names = [str(index) for index in range(count)]
        names = dict(enumerate(names)) if isinstance(names, list) else names
        if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
            raise InputError(f"{self.file}: names must be a list of class names, or a mapping from index to name")
        if any(whole_number(index) is None for index in names):
            raise InputError(f"{self.file}: the keys of names must be class indices, not {list(names)[:3]}")
        if count is not None and count != len(names):
            raise InputError(f"{self.file}: nc is {count}, but there are {len(names)} names")
        return [{"id": int(index), "name": name, **self._pose(str(index))} for index, name in names.items()]

    def description(self) -> dict[str, Any]:
        """COCO's top-level fields: keys that YOLO does not use, and the licence that Roboflow states."""
        info = {key: value for key, value in self.content.items() if key not in _READ_KEYS}
        roboflow = info.get("roboflow")
        licence = roboflow.get("license") if isinstance(roboflow, dict) else info.get("license")
        return {"info": info, "licenses": [{"id": 1, "name": licence}] if licence else []}

    def listings(self, tree: Tree, problems: list[Problem]) -> list[Listing]:
        """The images of each split. Those that lie outside the tree are added to it, with their labels."""
        listings = []
        for key, split in _SPLIT_KEYS.items():
            value = self.content.get(key, [])
            for entry in value if isinstance(value, list) else [value]:
                if entry in _NOTHING:
                    continue
                path = self._resolve(str(entry), tree.root / folder_of(self.file))
                if path is None and key == "train":
                    raise InputError(f"{self.file}: train is {entry!r}, which does not exist")
                if path is None:
                    problems.append(Problem("split whose folder is missing", f"{self.file}, {key}", lost=True))
                else:
                    listings.append(Listing(split, _images_of(path, split, tree, problems)))
        return listings

    def _resolve(self, entry: str, home: Path) -> Path | None:
        entry, base = (text.replace("\\", "/") for text in (entry, str(self.content.get("path", ""))))
        parts = [part for part in entry.split("/") if part not in ("", ".", "..")]
        # Roboflow writes ../train/images for a folder beside the file, and `path` is often another machine's.
        tries = [home.joinpath(*parts), home / base / entry, home / name_of(base.rstrip("/")) / entry, home / entry]
        named = [position for position, part in enumerate(parts) if folder_split(stem_of(part))]
        tries += [home.joinpath(*parts[start:]) for start in range(1, named[-1] + 1 if named else len(parts))]
        return next((Path(os.path.normpath(path)) for path in tries if os.access(path, os.F_OK)), None)

    def _pose(self, index: str) -> dict[str, Any]:
        if not (shape := self.keypoint_shape):
            return {}
        named = self.content.get("kpt_names")
        names = named.get(index) if isinstance(named, dict) else named
        pose: dict[str, Any] = {"keypoints": names or [str(position) for position in range(shape[0])]}
        if "flip_idx" in self.content:
            pose["flip_idx"] = self._integers("flip_idx")
        return pose

    def _integers(self, key: str) -> list[int]:
        value = self.content[key]
        if not isinstance(value, list) or None in map(whole_number, value):
            raise InputError(f"{self.file}: {key} must be a list of whole numbers, not {value!r}")
        return [int(item) for item in value]


def find_data_yaml(tree: Tree) -> DataYaml | None:
    """The tree's one data.yaml, whatever it is called."""
    found = [config for file in tree.with_suffix("yaml", "yml") if (config := load_data_yaml(tree.root, file))]
    found = [config for config in found if config.file == "data.yaml"] or found
    if len(found) > 1:
        raise InputError(f"{found[0].file} and {found[1].file} both describe a dataset; give the one to use as SRC")
    return found[0] if found else None


def load_data_yaml(root: Path, file: str) -> DataYaml | None:
    """The file's content if it describes a YOLO dataset."""
    data = label_bytes(root, file)
    expected = stem_of(file).lower() in ("data", "dataset")
    try:
        content = yaml.load(data, yaml.BaseLoader)  # Builds only text, lists and mappings.
    except (yaml.YAMLError, RecursionError) as error:
        if expected or re.search(rb"(?m)^names:", data):
            raise InputError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from error
        return None
    keys = set(content) if isinstance(content, dict) else set()
    if keys & {"names", "nc"} and (expected or keys & set(_SPLIT_KEYS)):
        return DataYaml(file, content)
    return None


def class_lists(tree: Tree) -> dict[str, list[dict[str, Any]]]:
    """The categories in each classes.txt, obj.names and the like, by file."""
    lists = {}
    for file in tree.others:
        if re.fullmatch(r"_?(classes|labels)\.txt|.*\.(names|labels)", name_of(file).lower()):
            names = "\n".join(label_lines(tree.root, file)).rstrip().splitlines()
            if "" in names:
                raise InputError(f"{file}: line {names.index('') + 1} is empty, so the classes after it are ambiguous")
            lists[file] = [{"id": index, "name": name} for index, name in enumerate(names)]
    return lists


def _images_of(path: Path, split: str, tree: Tree, problems: list[Problem]) -> list[str]:
    source = tree.source_of(path)
    if source.split("/")[0] == "..":
        _add_outside(path if path.is_dir() else path.parent, tree)
    if not path.is_dir():
        return listed_images(ImageIndex(tree), source, split, problems)
    prefix = "" if source == "." else f"{source}/"
    return [image for image in tree.images if image.startswith(prefix)]


def _add_outside(folder: Path, tree: Tree) -> None:
    above, found, below = f"{folder.as_posix()}/".rpartition("/images/")
    for place in [folder, *([Path(above, "labels", below)] if found else [])]:
        if place.is_dir():
            outside = scan(place)
            tree.images = sorted({*tree.images, *(tree.source_of(place / file) for file in outside.images)})
            tree.others = sorted({*tree.others, *(tree.source_of(place / file) for file in outside.others)})
