"""Depth for an image: from a model, from files or from geometry; its scale; its cache."""

from advsynth.depth.settings import DepthSettings

__all__ = ["DepthSettings"]
