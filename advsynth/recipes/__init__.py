"""Recipes: their schema, the shipped presets, and drawing frozen effects from them. Values only."""

from advsynth.recipes.choosing import refuse_stylizers, set_stylizers
from advsynth.recipes.loading import (
    RecipeLike,
    bare_laws,
    load_recipe,
    pin,
    preset_names,
    preset_path,
    recipe_to_yaml,
    select_conditions,
    weather_recipe,
)
from advsynth.recipes.sampling import Draw, draw, sample_seed
from advsynth.recipes.schema import Augment, Condition, Copy, Recipe, Step
from advsynth.recipes.stylizers import Stylize

__all__ = [
    "Augment",
    "Condition",
    "Copy",
    "Draw",
    "Recipe",
    "RecipeLike",
    "Step",
    "Stylize",
    "bare_laws",
    "draw",
    "load_recipe",
    "pin",
    "preset_names",
    "preset_path",
    "recipe_to_yaml",
    "refuse_stylizers",
    "sample_seed",
    "select_conditions",
    "set_stylizers",
    "weather_recipe",
]
