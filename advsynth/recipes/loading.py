"""Reading recipes from presets, YAML files and mappings, and writing them back."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from advsynth.checks import unknown
from advsynth.errors import InputError
from advsynth.files import PRESETS_DIR
from advsynth.recipes.schema import FORMAT_VERSION, Recipe

RecipeLike = str | os.PathLike[str] | Mapping[str, Any] | Recipe

MAX_RECIPE_BYTES = 1_000_000


class _Loader(yaml.SafeLoader):
    """Safe YAML in which no key appears twice, and every key is the text that was typed."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return node


class _Dumper(yaml.SafeDumper):
    """Quotes the text that `_Loader` would read as a number."""


# YAML 1.1 wants a dot and a signed exponent, so that PyYAML alone reads 1e-3 as text.
for _kind in (_Loader, _Dumper):
    _kind.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
    )


def preset_names() -> list[str]:
    """The shipped presets."""
    return sorted(path.stem for path in PRESETS_DIR.glob("*.yaml"))


def preset_path(name: str) -> Path:
    """The file of a shipped preset."""
    if name not in preset_names():
        raise unknown("preset", name, preset_names())
    return PRESETS_DIR / f"{name}.yaml"


def load_recipe(recipe: RecipeLike) -> Recipe:
    """A checked recipe from a preset's name, a YAML file, or a mapping of the same shape."""
    if isinstance(recipe, Recipe):
        return recipe
    if isinstance(recipe, Mapping):
        return _validated(dict(recipe), "recipe")
    if not isinstance(recipe, str | os.PathLike):
        raise InputError(f"a recipe is a preset's name, a YAML file or a mapping, not {recipe!r}")
    path = Path(recipe)
    if isinstance(recipe, str) and (
        recipe in preset_names() or not (path.is_file() or path.suffix or path.parent.name)
    ):
        path = preset_path(recipe)
    written = _read(path)
    if not isinstance(written, dict):
        raise InputError(f"{path}: a recipe is YAML with a 'conditions' key; `advsynth presets haze` prints one")
    return _validated({"name": path.stem} | written, str(path))


def recipe_to_yaml(recipe: Recipe) -> str:
    """The recipe as a file that `load_recipe` reads."""
    return yaml.dump(recipe.to_record(), Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None)


def pin(recipe: RecipeLike, effect: str, values: Mapping[str, Any], *, plain: bool = False) -> Recipe:
    """The recipe with `values` in place of its own, wherever it uses `effect`.

    With `plain`, the effect is left alone in its chain, with uniform density and no light or ground added.
    """
    record = load_recipe(recipe).to_record()
    replaced = {"beta", "visibility_m"} if values.keys() & {"beta", "visibility_m"} else set()
    if plain:
        replaced |= {"patchiness", "layer_height_m"}
    for condition in record["conditions"].values():
        chain = [link for link in condition.get("effects", []) if link["effect"] == effect or not plain]
        condition["effects"] = [
            {key: value for key, value in link.items() if key not in replaced} | dict(values)
            if link["effect"] == effect
            else link
            for link in chain
        ]
        condition["plain"] = plain or condition.get("plain", False)
    return _validated(record, None)


def _read(path: Path) -> object:
    if not path.is_file():
        raise InputError(f"there is no recipe file {path}; the presets are {', '.join(preset_names())}")
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise InputError(f"{path} is over {MAX_RECIPE_BYTES:,} bytes, too large to be a recipe")
    try:
        return yaml.load(path.read_bytes(), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not YAML in UTF-8: {str(error).splitlines()[0]}") from None


def _validated(written: dict[str, Any], origin: str | None) -> Recipe:
    """Errors start with `origin` and the place in the recipe, unless the values came from no recipe text."""
    version = written.get("format_version", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise InputError(
            f"{origin} has format_version {version!r}, and this advsynth reads {FORMAT_VERSION}: "
            "a newer recipe needs a newer advsynth"
        )
    try:
        return Recipe.model_validate(_as_json(written, origin))
    except ValidationError as error:
        first = error.errors()[0]
        message = str(first["ctx"]["error"]) if first["type"] == "value_error" else first["msg"].lower()
        if first["type"] not in ("value_error", "missing"):
            message += f", not {first['input']!r:.80}"
        place = ".".join(map(str, first["loc"]))
        raise InputError(": ".join(filter(None, (origin, origin and place, message)))) from None


def _as_json(written: dict[str, Any], origin: str | None) -> Any:
    """A private copy in plain values. Its size is watched because YAML aliases can multiply a small file."""
    text = ""
    try:
        for piece in json.JSONEncoder(default=_as_plain).iterencode(written):
            text += piece
            if len(text) > 10 * MAX_RECIPE_BYTES:
                raise ValueError("its aliases make it too large")
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{origin or 'recipe'}: {error}") from None
    return json.loads(text)


def _as_plain(value: Any) -> Any:
    if hasattr(value, "to_record"):
        return value.to_record()
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{value} is not a number, text, list or mapping; put it in quotes if it is text")
