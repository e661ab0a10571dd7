"""Moved."""

from advsynth.models.checkpoint import start_detector  # noqa: F401
