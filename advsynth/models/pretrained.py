"""A detector ready to train: from its family's usual weights, from weights that the user names, or from none."""

from collections.abc import Mapping
from typing import Any

from advsynth.errors import InputError
from advsynth.models.checkpoint import is_checkpoint, model_file, read_tensors
from advsynth.models.detector import Detector
from advsynth.models.factory import class_named, resolve


def start_detector(
    spec: Mapping[str, Any], weights: str = "auto", *, on_crops: bool = False
) -> tuple[Detector, str | None]:
    """Build the detector that `spec` describes, and return it with the name of the weights that it starts from.

    Args:
        weights: ``auto``, ``none``, a hub id, a model folder, an Ultralytics ``.pt`` file, or a checkpoint of
            ours, whose own options then hold wherever `spec` is silent.
        on_crops: Whether it will learn from crops; see `Detector.spec_for_crops`.
    """
    if not issubclass(class_named(spec.get("name")), Detector):
        raise InputError(f"{spec['name']} is not a detector; `advsynth train --list` names the configs of other tasks")
    model_class, options = resolve(spec)
    if weights in ("none", "auto") or not (weights.endswith(".safetensors") or is_checkpoint(weights)):
        if on_crops:
            options = resolve(model_class.spec_for_crops(spec))[1]
        if weights == "none":
            return model_class(**options), None
        return model_class.pretrained(None if weights == "auto" else weights, **options)
    tensors, record = read_tensors(model_file(weights))
    stored = record.get("model") or {}
    if (whole := model_class.spec_over(stored, spec)) is None:
        raise InputError(
            f"{weights} holds {stored.get('name', 'no network')}, not {spec['name']}; name it with --model"
        )
    model = model_class(**resolve(whole)[1])
    model.transfer(tensors, stored["class_names"], weights)
    model.trained_on = frozenset(record.get("trained_on", ()))
    return model, model_file(weights).name
