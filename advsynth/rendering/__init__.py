"""render(), the pixel primitives and their two back ends. Touches no files and no models."""

from advsynth.rendering.measure import VISIBLE_CONTRAST, ObjectState
from advsynth.rendering.plan import Blend
from advsynth.rendering.result import Rendered
from advsynth.rendering.single import render, warm_up

# Resume keys hold this. Raise it with any change to what a recipe and a seed render, or to what `measure` reports:
# tests/rendering/test_version.py fails until you do.
RENDERER_VERSION = 1

__all__ = ["RENDERER_VERSION", "VISIBLE_CONTRAST", "Blend", "ObjectState", "Rendered", "render", "warm_up"]
