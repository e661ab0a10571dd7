"""Depth for an image: from a model, from files or from geometry; its scale; its cache."""

from advsynth.depth.holes import fill_holes
from advsynth.depth.provider import DEPTH_VERSION, DepthProvider
from advsynth.depth.settings import DepthSettings

__all__ = ["DEPTH_VERSION", "DepthProvider", "DepthSettings", "fill_holes"]
