"""Any detector behind one interface: RGB images in, boxes out. Imports torch only for models that need it."""

import os
from typing import Any

from advsynth.errors import InputError
from advsynth.evaluation.predictors.base import FunctionPredictor, InferenceSettings, Prediction, Predictor
from advsynth.evaluation.predictors.user_code import imported_by_name

__all__ = ["InferenceSettings", "Prediction", "Predictor", "load_predictor"]


def load_predictor(model: Any, settings: InferenceSettings | None = None, enhancer: Any = None) -> Predictor:
    """Make any kind of model ready to run.

    Args:
        model: A checkpoint of ours, a transformers detector by hub id or folder, an Ultralytics ``.pt`` file,
            ``module:function``, a `Detector` in memory, a function, or a `Predictor`.
        enhancer: Goes in front of it; anything that `load_enhancer` takes.
    """
    settings = settings or InferenceSettings()
    if enhancer is not None:
        from advsynth.evaluation.predictors.enhancers import EnhancedPredictor, load_enhancer

        ready = load_enhancer(enhancer, settings.device)  # first, as it is the quicker to refuse
        return EnhancedPredictor(load_predictor(model, settings), ready)
    name, model = imported_by_name(model) or (None, model)
    if isinstance(model, Predictor):
        return model
    if isinstance(model, str | os.PathLike) or all(hasattr(model, part) for part in ("predict", "loss", "parameters")):
        from advsynth.evaluation.predictors.networks import load_network

        return load_network(model, settings)
    if not callable(model):
        raise InputError(f"the model must be a path, a hub id, a Detector or a function, not a {type(model).__name__}")
    if settings.precision != "fp32" or settings.image_size:
        raise InputError("a function chooses its own precision and image size; leave those options out")
    return FunctionPredictor(model, name)
