"""render(), the pixel primitives and their two back ends. Touches no files and no models."""

from advsynth.rendering.measure import VISIBLE_CONTRAST, ObjectState
from advsynth.rendering.plan import Blend
from advsynth.rendering.result import Rendered
from advsynth.rendering.single import render, warm_up

__all__ = ["VISIBLE_CONTRAST", "Blend", "ObjectState", "Rendered", "render", "warm_up"]
