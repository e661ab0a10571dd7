"""A recipe's stylisers: giving them their files, and refusing them where they cannot run."""

import os
from typing import Any

from advsynth.errors import InputError
from advsynth.recipes.documents import validated
from advsynth.recipes.loading import RecipeLike, load_recipe, preset_names
from advsynth.recipes.schema import Recipe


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
    learned = [name for name, condition in recipe.conditions.items() if condition.stylize]
    if not learned:
        return recipe
    others = ",".join(name for name in recipe.conditions if name not in learned)
    whole = recipe.name if recipe.name in preset_names() else "FILE"
    raise InputError(
        f"the recipe {recipe.name} has a learned styliser in {', '.join(learned)}, which is too slow for a dataloader. "
        "Write those images first with `advsynth generate`"
        + (f", or use only the other conditions by naming the recipe {whole}:{others}" if others else "")
    )
