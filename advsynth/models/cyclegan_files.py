"""Moved."""

from advsynth.models.cyclegan import load_generator  # noqa: F401
