"""CycleGAN's ResNet generator and PatchGAN discriminator, which take RGB in 0..1, and loading a trained generator."""

import itertools
import re
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from advsynth.errors import InputError
from advsynth.models.checkpoint import is_checkpoint, load_model

# The generator halves its input twice, so sides are multiples of this.
STRIDE = 4
NORM_EPSILON = 1e-5

Width = Annotated[int, Field(ge=1, le=256)]
Blocks = Annotated[int, Field(ge=1, le=32)]

# The reference numbers its layers. Dropout moves a block's second convolution from place 5 to place 6.
_REFERENCE_WEIGHT = re.compile(r"model\.(\d+)(?:\.conv_block\.(\d+))?\.weight")
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")
_OUTSIDE_THE_TRUNK = 6


def instance_norm(maps: Tensor) -> Tensor:
    """Each channel of each image to mean 0 and variance 1."""
    if maps.device.type != "cpu" or not maps.requires_grad:
        return functional.instance_norm(maps, eps=NORM_EPSILON)
    # The quickest CPU kernel for training. Its sums lose precision over a whole image, but not over a crop.
    return torch.cat(
        [functional.batch_norm(each, None, None, training=True, eps=NORM_EPSILON) for each in maps.split(1)]
    )


def to_image(maps: Tensor) -> Tensor:
    """The output of a generator's last convolution as RGB in 0..1."""
    return (maps.float().tanh() + 1) / 2


class Generator(nn.Module):
    """Two downsampling, `blocks` residual and two upsampling blocks, with `width` channels at full size.

    Only the last convolution has a bias, since normalisation would take away any other.
    """

    def __init__(self, width: Width = 64, blocks: Blocks = 9) -> None:
        super().__init__()
        self.spec: dict[str, Any] = {"name": "cyclegan", "width": width, "blocks": blocks}
        widths = [width, 2 * width, 4 * width]
        self.stem = nn.Conv2d(3, width, 7, padding=3, padding_mode="reflect", bias=False)
        self.down = nn.ModuleList(nn.Conv2d(a, b, 3, 2, 1, bias=False) for a, b in itertools.pairwise(widths))
        self.trunk = nn.ModuleList(
            nn.Conv2d(4 * width, 4 * width, 3, padding=1, padding_mode="reflect", bias=False) for _ in range(2 * blocks)
        )
        self.up = nn.ModuleList(
            nn.ConvTranspose2d(a, b, 3, 2, 1, output_padding=1, bias=False) for a, b in itertools.pairwise(widths[::-1])
        )
        self.head = nn.Conv2d(width, 3, 7, padding=3, padding_mode="reflect")
        _initialise(self)

    def forward(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) to the same. H and W are multiples of `STRIDE`, and at least twice that."""
        maps = 2 * images - 1
        for layer in (self.stem, *self.down):
            maps = instance_norm(layer(maps)).relu()
        for first, second in zip(self.trunk[::2], self.trunk[1::2], strict=True):
            maps = maps + instance_norm(second(instance_norm(first(maps)).relu()))
        for layer in self.up:
            maps = instance_norm(layer(maps)).relu()
        return to_image(self.head(maps))


class Discriminator(nn.Module):
    """Scores overlapping patches as real (1) or generated (0). With three `layers`, a patch is 70 px across."""

    def __init__(self, width: int = 64, layers: int = 3) -> None:
        super().__init__()
        widths = [width * min(2**depth, 8) for depth in range(layers + 1)]
        self.stem = nn.Conv2d(3, width, 4, 2, 1)
        self.body = nn.ModuleList(
            nn.Conv2d(a, b, 4, 2 if depth < layers else 1, 1, bias=False)
            for depth, (a, b) in enumerate(itertools.pairwise(widths), 1)
        )
        self.head = nn.Conv2d(widths[-1], 1, 4, 1, 1)
        _initialise(self)

    def forward(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) to (B, 1, rows, columns) of patches."""
        maps = functional.leaky_relu(self.stem(2 * images - 1), 0.2)
        for layer in self.body:
            maps = functional.leaky_relu(instance_norm(layer(maps)), 0.2)
        return self.head(maps).float()


def _initialise(network: nn.Module) -> None:
    for parameter in network.parameters():
        nn.init.normal_(parameter, std=0.02) if parameter.ndim > 1 else nn.init.zeros_(parameter)


def load_generator(file: Path) -> Generator:
    """The frozen generator in an advsynth checkpoint or the reference implementation's file. No code in it is run."""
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
    """Convert the reference's state dict. Like the reference, this ignores any running statistics in it."""
    matches = filter(None, map(_REFERENCE_WEIGHT.fullmatch, saved))
    keys = [match[0] for match in sorted(matches, key=lambda match: (int(match[1]), int(match[2] or 0)))]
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
