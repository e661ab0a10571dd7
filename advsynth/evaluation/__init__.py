"""Scoring detectors, and finding the weather at which they break."""

import importlib
from typing import TYPE_CHECKING, Any

from advsynth.evaluation.scoring import Evaluation, evaluate

if TYPE_CHECKING:
    from advsynth.evaluation.stressing import Stress, stress

__all__ = ["Evaluation", "Stress", "evaluate", "stress"]


def __getattr__(name: str) -> Any:
    # Scoring alone should not load the renderer and its compiler.
    if name in ("Stress", "stress"):
        return getattr(importlib.import_module("advsynth.evaluation.stressing"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
