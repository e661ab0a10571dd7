"""Moved to `advsynth.rendering.backends.torch_kernels`."""

from advsynth.rendering.backends.torch_kernels import as_floats

__all__ = ["as_floats"]
