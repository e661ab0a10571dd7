"""Moved to `advsynth.rendering`."""

from advsynth.rendering.backends.torch import render_batch

__all__ = ["render_batch"]
