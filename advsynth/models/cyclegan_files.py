"""Loading a generator: a checkpoint of ours, or the file that the reference implementation saves."""

import re
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from advsynth.errors import InputError
from advsynth.models.checkpoint import is_checkpoint, load_model
from advsynth.models.cyclegan import Generator

# The reference numbers its layers. Dropout moves a block's second convolution from place 5 to place 6.
_REFERENCE_WEIGHT = re.compile(r"model\.(\d+)(?:\.conv_block\.(\d+))?\.weight")
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")
_OUTSIDE_THE_TRUNK = 6


def load_generator(file: Path) -> Generator:
    """The generator in `file`, on the CPU and in evaluation mode. No code in the file is run."""
    generator = load_model(file) if is_checkpoint(file) else _from_reference(_read(file), file)
    if not isinstance(generator, Generator):
        raise InputError(f"{file} holds another kind of network, not a CycleGAN generator")
    if not all(parameter.isfinite().all() for parameter in generator.parameters()):
        raise InputError(f"some weights in {file} are not finite, so its training diverged")
    return generator.eval().requires_grad_(False)


def _read(file: Path) -> dict[str, Tensor]:
    try:
        saved = load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu", weights_only=True)
    except OSError:
        raise
    except Exception as error:  # A damaged archive raises whatever its reader happens to meet.
        raise InputError(f"{file} is damaged, or holds more than weights; save the generator's state_dict()") from error
    if not isinstance(saved, dict):
        raise InputError(f"{file} holds no named weights; save the generator's state_dict()")
    return {_WRAPPERS.sub("", str(key)): value for key, value in saved.items() if isinstance(value, Tensor)}


def _from_reference(saved: dict[str, Tensor], file: Path) -> Generator:
    """Running statistics, which old versions of torch saved, are passed over as the reference passes them over."""
    found = filter(None, map(_REFERENCE_WEIGHT.fullmatch, saved))
    keys = [match[0] for match in sorted(found, key=lambda match: (int(match[1]), int(match[2] or 0)))]
    weights = [saved[key] for key in keys]
    blocks = (len(keys) - _OUTSIDE_THE_TRUNK) // 2
    refusal = InputError(
        f"{file} is not a CycleGAN ResNet generator for RGB with instance normalisation; "
        "give latest_net_G_A.pth of the reference implementation, or model.safetensors of `advsynth train cyclegan`"
    )
    # With batch normalisation or with none, the reference gives its first convolution no bias.
    if blocks < 1 or "model.1.bias" not in saved or any(weight.ndim != 4 for weight in weights):
        raise refusal
    with torch.device("meta"):
        generator = Generator(len(weights[0]), blocks)
    try:
        tensors = [*weights, saved[keys[-1].replace("weight", "bias")]]
        state = {name: tensor.float() for name, tensor in zip(generator.state_dict(), tensors, strict=True)}
        generator.load_state_dict(state, assign=True)
    except (KeyError, ValueError, RuntimeError) as error:
        raise refusal from error
    return generator
