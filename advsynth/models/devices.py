"""Which device a network runs on."""

import re
from typing import TYPE_CHECKING

from advsynth.errors import InputError

if TYPE_CHECKING:
    import torch


def check_device_name(name: str) -> str:
    """Return `name` in torch's spelling if it could be a device on some machine. Does not import torch."""
    spelt = str(name).strip().lower()
    if not re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9][0-9]?))?", spelt):
        raise InputError(f"unknown device {name!r}; choose from auto, cpu, cuda, cuda:N, mps")
    return spelt


def resolve_device(name: "str | torch.device" = "auto") -> "torch.device":
    """The named device, which must exist here. ``auto`` is CUDA, else Apple's MPS, else the CPU."""
    import torch

    spelt = check_device_name(str(name))
    if spelt == "auto":
        spelt = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    device = torch.device(spelt)
    if device.type == "cuda":
        if not torch.cuda.is_available():
            why = "no NVIDIA GPU is visible" if torch.backends.cuda.is_built() else "this torch was built without CUDA"
            raise InputError(f"device {spelt} was asked for, but {why}; use --device cpu")
        if (device.index or 0) >= (count := torch.cuda.device_count()):
            raise InputError(f"device {spelt} was asked for, but the last GPU here is cuda:{count - 1}")
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise InputError("device mps was asked for, but it needs a Mac with Apple silicon; use --device cpu")
    return device
