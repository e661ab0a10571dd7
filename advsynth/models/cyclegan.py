"""CycleGAN's two networks: the ResNet generator and the PatchGAN discriminator. Both take RGB in 0..1."""

import itertools
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

# The generator halves its input twice, so sides are multiples of this.
STRIDE = 4
NORM_EPSILON = 1e-5

Width = Annotated[int, Field(ge=1, le=256)]
Blocks = Annotated[int, Field(ge=1, le=32)]


def instance_norm(maps: Tensor) -> Tensor:
    """Each channel of each image to mean 0 and variance 1."""
    if maps.device.type != "cpu" or not maps.requires_grad:
        return functional.instance_norm(maps, eps=NORM_EPSILON)
    # The quickest CPU kernel for training. Its sums lose precision over a whole photograph, but not over a crop.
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
