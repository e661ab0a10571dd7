"""Checkpoints, and starting a detector from stored weights.

A checkpoint is one safetensors file that holds the weights and, as JSON, all that is needed to rebuild the network.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from advsynth.errors import InputError
from advsynth.files import atomic
from advsynth.models.detector import Detector
from advsynth.models.factory import build_model, class_named, resolve

FORMAT_VERSION = 1
MODEL_FILE = "model.safetensors"
_KEY = "advsynth"


def save_model(model: nn.Module, path: str | Path, *, training: Mapping[str, Any] | None = None) -> None:
    """Write a network that has a `spec`, with plain values that say how it was trained."""
    record = {"model": model.spec, "training": training, "trained_on": sorted(getattr(model, "trained_on", ()))}
    write_tensors(Path(path), model.state_dict(), record)


def load_model(path: str | Path, device: str | torch.device = "cpu") -> nn.Module:
    """The network in a checkpoint, or in a training run's folder, in evaluation mode. Nothing is downloaded."""
    file = model_file(path)
    tensors, record = read_tensors(file)
    if not isinstance(record.get("model"), dict):
        raise InputError(f"{file} holds no network, only the state of a run; use the {MODEL_FILE} beside it")
    # The random weights are replaced, so they should not use the caller's draws.
    with torch.random.fork_rng(devices=[]):
        model = build_model(record["model"])
    model.trained_on = frozenset(record.get("trained_on", ()))
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(f"the weights in {file} do not fit the {record['model']['name']} that it describes") from error
    return model.to(device).eval()


def model_file(path: str | Path) -> Path:
    """`path` itself, or the final weights if it is the folder of a run."""
    file = Path(path).expanduser()
    return file / MODEL_FILE if file.is_dir() else file


def is_checkpoint(path: str | Path) -> bool:
    """Whether `path` is an advsynth checkpoint, or a folder with one, and not some other library's safetensors."""
    try:
        with safe_open(model_file(path), "pt") as file:
            return _KEY in (file.metadata() or {})
    except (OSError, SafetensorError):
        return False


def checkpoint_name(path: str | Path) -> str:
    """What reports call it: the file's name with its folder's."""
    return "/".join(model_file(path).resolve().parts[-2:])


def revision_of(definition: str, state: Mapping[str, Any]) -> str:
    """A hash of a text that defines a network, and of the tensors in its state dict."""
    digest = hashlib.sha256(definition.encode())
    for tensor in state.values():
        if isinstance(tensor, Tensor):
            digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return f"sha256:{digest.hexdigest()[:40]}"


def write_tensors(path: Path, tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> None:
    """Write tensors and a JSON record so that a kill or a power cut leaves the old file or the new one."""
    # Copies, since safetensors takes neither tied weights nor the channels-last layout.
    plain = {key: value.detach().to("cpu", copy=True).contiguous() for key, value in tensors.items()}
    with atomic(path) as scratch, scratch.open("wb") as file:
        file.write(save(plain, {_KEY: json.dumps({"format_version": FORMAT_VERSION, **record})}))
        file.flush()
        os.fsync(file.fileno())


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the record that `write_tensors` wrote."""
    if not path.is_file():
        raise InputError(f"there is no checkpoint at {path}")
    try:
        with safe_open(path, "pt") as file:
            record = json.loads((file.metadata() or {}).get(_KEY) or "{}")
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (it is not a dict)
    except (SafetensorError, ValueError) as error:
        raise InputError(f"{path} is cut short or is not a safetensors file") from error
    if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
        raise InputError(f"{path} was not written by advsynth, so it does not say which network it holds")
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} has format version {record['format_version']}; upgrade advsynth to read it")
    return tensors, record


def start_detector(
    spec: Mapping[str, Any], weights: str = "auto", *, on_crops: bool = False
) -> tuple[Detector, str | None]:
    """Build the detector that `spec` describes, and return it with the name of the weights that it starts from.

    Args:
        weights: ``auto``, ``none``, a hub id, a model folder, an Ultralytics ``.pt`` file, or an advsynth
            checkpoint, whose own options then hold wherever `spec` is silent.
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
        held = stored.get("name", "no network")
        raise InputError(f"{weights} holds {held}, not {spec['name']}; name it with --model")
    model = build_model(whole)
    model.transfer(tensors, stored["class_names"], weights)
    model.trained_on = frozenset(record.get("trained_on", ()))
    return model, model_file(weights).name
