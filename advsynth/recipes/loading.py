"""Recipes from presets, YAML files and mappings, and back."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from advsynth.checks import unknown
from advsynth.errors import InputError
from advsynth.files import PRESETS_DIR
from advsynth.recipes.documents import read_yaml, validated, write_yaml
from advsynth.recipes.schema import Recipe
from advsynth.weather import Rain

RecipeLike = str | os.PathLike[str] | Mapping[str, Any] | Recipe


def preset_names() -> list[str]:
    """The shipped presets."""
    return sorted(path.stem for path in PRESETS_DIR.glob("*.yaml"))


def preset_path(name: str) -> Path:
    """The file of a shipped preset."""
    if name not in preset_names():
        raise unknown("preset", name, preset_names())
    return PRESETS_DIR / f"{name}.yaml"


def load_recipe(recipe: RecipeLike) -> Recipe:
    """A checked recipe from a preset's name, a YAML file, or a mapping of the same shape.

    A name or a file may end in a colon and the conditions to keep:

    >>> list(load_recipe("paper-rtdetr-rain:none,analytical").conditions)
    ['none', 'analytical']
    """
    if isinstance(recipe, Recipe):
        return recipe
    if isinstance(recipe, Mapping):
        return validated(Recipe, dict(recipe), "recipe")
    if not isinstance(recipe, str | os.PathLike):
        raise InputError(f"a recipe is a preset's name, a YAML file or a mapping, not {recipe!r}")
    path = Path(recipe)
    whole, _, names = os.fspath(recipe).rpartition(":")
    if not path.is_file() and (whole in preset_names() or Path(whole).is_file()):
        return select_conditions(whole, [name.strip() for name in names.split(",")])
    if isinstance(recipe, str) and (
        recipe in preset_names() or not (path.is_file() or path.suffix or path.parent.name)
    ):
        path = preset_path(recipe)
    if not path.is_file():
        raise InputError(f"there is no recipe file {path}; the presets are {', '.join(preset_names())}")
    written = read_yaml(path)
    if not isinstance(written, dict):
        raise InputError(f"{path}: a recipe is YAML with a 'conditions' key; `advsynth presets haze` prints one")
    return validated(Recipe, {"name": path.stem} | written, str(path))


def select_conditions(recipe: RecipeLike, names: Collection[str]) -> Recipe:
    """The recipe with only these conditions. Outside a mix, their images are those that the whole recipe makes."""
    record = load_recipe(recipe).to_record()
    for name in names:
        if name not in record["conditions"]:
            raise unknown("condition", name, record["conditions"])
    kept = {name: condition for name, condition in record["conditions"].items() if name in names}
    return validated(Recipe, record | {"conditions": kept}, "recipe")


def recipe_to_yaml(recipe: Recipe) -> str:
    """The recipe as a file that `load_recipe` reads."""
    return write_yaml(recipe.to_record())


def bare_laws(recipe: Recipe) -> Recipe:
    """The recipe with uniform density, and with no light, ground or lens added."""
    record = recipe.to_record()
    for condition in record["conditions"].values():
        condition["plain"] = True
        for effect in condition.get("effects", ()):
            effect.pop("patchiness", None)
    return load_recipe(record)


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
    return validated(Recipe, record, None)


def weather_recipe(weather: str, *, plain: bool = False, **values: Any) -> Recipe:
    """The recipe of `advsynth haze`, `rain` or `snow`: that preset, with the given effect values pinned.

    >>> weather_recipe("haze", visibility_m=100).conditions["haze"].effects[0].record["visibility_m"]
    100
    """
    pinned = {"gain": Rain.gain} if weather == "rain" else {}
    pinned |= {key: value for key, value in values.items() if value is not None}
    # The preset's description tells of its own ranges.
    return pin(weather, weather.capitalize(), pinned, plain=plain).model_copy(update={"description": ""})
