"""Until training has moved."""

from advsynth.evaluation.predictors.enhancers import load_enhancer

__all__ = ["load_enhancer"]
