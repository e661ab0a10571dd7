"""Moved."""

from advsynth.models.pcw import PcwFcos  # noqa: F401
