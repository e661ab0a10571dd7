"""Scoring detectors, and finding the weather at which they break."""

# Both are imported here and now, so that the functions take the names of their modules whatever was imported first.
from advsynth.evaluation.evaluate import Evaluation, evaluate
from advsynth.evaluation.stress import Stress, stress

__all__ = ["Evaluation", "Stress", "evaluate", "stress"]
