"""One list of categories for label files that each have their own."""

import re
import unicodedata
from typing import Any

from advsynth.datasets.paths import name_of
from advsynth.datasets.records import Problem
from advsynth.datasets.tree import Tree, label_lines
from advsynth.errors import InputError


class Categories:
    """Gathers categories by name, and keeps each one's id unless another class already has it."""

    def __init__(self, problems: list[Problem]) -> None:
        self.by_id: dict[int, dict[str, Any]] = {}
        self.problems = problems

    def merge(self, categories: list[dict[str, Any]], where: str) -> dict[str, int]:
        """Add one file's categories; return the dataset's id for each of its ids, keyed by `id_key`."""
        earlier = {name_key(category["name"]): category_id for category_id, category in self.by_id.items()}
        own_ids = {whole_number(category["id"]) for category in categories}
        ids: dict[str, int] = {}
        for category in categories:
            key, own, name = id_key(category["id"]), whole_number(category["id"]), category.get("name")
            name = key if name in (None, "") else str(name)
            if key in ids and self.by_id[ids[key]]["name"] != name:
                raise InputError(f"{where}: category id {key} is both {self.by_id[ids[key]]['name']!r} and {name!r}")
            if own in self.by_id and self.by_id[own]["name"] == name:
                chosen = own
            elif name_key(name) in earlier:
                chosen = earlier[name_key(name)]
            elif own is not None and own not in self.by_id:
                chosen = own
            else:
                chosen = max([0, *self.by_id, *filter(None, own_ids)]) + 1
            if chosen != own:
                self.problems.append(Problem("category renumbered", where, detail=f"{name}: {key} is now {chosen}"))
            kept = self.by_id.setdefault(chosen, {**category, "id": chosen, "name": name})
            kept.update({field: value for field, value in category.items() if field not in kept})
            ids[key] = chosen
        return ids

    def undeclared(self, key: str, where: str) -> int:
        """The id for a class that labels use and their file does not name. Another file may; or its id is its name."""
        own = whole_number(key)
        if own in self.by_id:
            return own
        self.problems.append(Problem("class with no name, called by its id", where, detail=key))
        return self.merge([{"id": key}], where)[key]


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


def name_key(name: str) -> str:
    """A class name in the form in which spellings that look the same are the same."""
    return unicodedata.normalize("NFKC", name).strip()


def id_key(value: Any) -> str:
    """An id in the form in which 7, 7.0 and "7" are the same."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def whole_number(value: Any) -> int | None:
    """The integer that an id stands for, if it does."""
    key = id_key(value)
    return int(key) if key.removeprefix("-").isdecimal() else None
