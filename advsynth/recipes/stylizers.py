"""Moved to `advsynth.recipes`."""

from advsynth.recipes.schema import VGG19, Stylize

__all__ = ["VGG19", "Stylize"]
