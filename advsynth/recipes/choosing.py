"""Fitting a recipe to what the user has: some of its conditions, and the files of its stylisers."""

import os
from collections.abc import Collection
from typing import Any

from advsynth.checks import unknown
from advsynth.errors import InputError
from advsynth.recipes.documents import validated
from advsynth.recipes.loading import RecipeLike, load_recipe
from advsynth.recipes.schema import Recipe


def select_conditions(recipe: RecipeLike, names: Collection[str]) -> Recipe:
    """The recipe with only these conditions. Outside a mix, their images are those that the whole recipe makes."""
    record = load_recipe(recipe).to_record()
    for name in names:
        if name not in record["conditions"]:
            raise unknown("condition", name, record["conditions"])
    kept = {name: condition for name, condition in record["conditions"].items() if name in names}
    return validated(Recipe, record | {"conditions": kept}, "recipe")


def set_stylizers(recipe: RecipeLike, condition: str | None = None, **settings: Any) -> Recipe:
    """The recipe with each setting given to every styliser that has it, or only to that of `condition`.

    >>> set_stylizers("paper-rtdetr-rain", generator="runs/cyclegan").conditions["cyclegan"].stylize.generator
    'runs/cyclegan'
    """
    loaded = load_recipe(recipe)
    record = loaded.to_record()
    for key, value in settings.items():
        takers = [
            name
            for name, each in loaded.conditions.items()
            if condition in (None, name) and each.stylize and each.stylize.takes(key)
        ]
        if not takers:
            where = f"the condition {condition}" if condition else f"the recipe {loaded.name}"
            raise InputError(f"{where} has no styliser that takes {key}")
        for name in takers:
            record["conditions"][name]["stylize"][key] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return validated(Recipe, record, "recipe")


def refuse_stylizers(recipe: Recipe) -> Recipe:
    """The recipe, if it can run in a dataloader."""
    if learned := [name for name, condition in recipe.conditions.items() if condition.stylize]:
        raise InputError(
            f"the recipe {recipe.name} has a learned styliser in {', '.join(learned)}, which is too slow for a "
            "dataloader and cannot use a GPU in its workers. Write those images first with `advsynth generate`, "
            "or keep the other conditions with advsynth.recipes.select_conditions"
        )
    return recipe
