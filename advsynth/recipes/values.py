"""Moved to `advsynth.recipes`."""

from advsynth.recipes.distributions import weighted_index

__all__ = ["weighted_index"]
