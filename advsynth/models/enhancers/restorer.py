"""A small residual U-Net that takes rain and snow out of an image."""

import itertools
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from advsynth.models.detector import InputSize
from advsynth.models.enhancers.base import Enhancer, padded, resized

_LEVELS = 3


class Restorer(Enhancer):
    """Works at 1/2, 1/4 and 1/8 of the size, and adds its result to the image. It starts as the identity.

    Args:
        width: Channels of the finest level; they double at each.
        blocks: Residual blocks on each level, on the way down and again on the way up.
    """

    def __init__(
        self,
        input_size: InputSize = None,
        width: Annotated[int, Field(ge=4, le=256)] = 32,
        blocks: Annotated[int, Field(ge=1, le=8)] = 2,
    ) -> None:
        super().__init__("restorer", input_size=input_size, width=width, blocks=blocks)
        self.reach_px = None if input_size else 40 * blocks + 16
        widths = [3, *(width * 2**level for level in range(_LEVELS))]
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        for outer, inner in itertools.pairwise(widths):
            self.down.append(nn.Sequential(nn.Conv2d(outer, inner, 4, 2, 1), *(_Block(inner) for _ in range(blocks))))
            above = [_Block(inner) for _ in range(blocks * (inner != widths[-1]))]
            spread = nn.Conv2d(inner, 4 * outer, 3 if outer == 3 else 1, padding="same")
            self.up.append(nn.Sequential(*above, spread, nn.PixelShuffle(2)))
            if outer == 3:
                for parameter in spread.parameters():
                    nn.init.zeros_(parameter)

    def restore(self, images: Tensor, seen: Tensor) -> Tensor:
        levels = [padded(seen * 2 - 1, 2**_LEVELS)]
        for down in self.down:
            levels.append(down(levels[-1]))
        rising: Tensor | float = 0.0
        for up in self.up[::-1]:
            rising = correction = up(levels.pop() + rising)
        return images + resized(correction[..., : seen.size(2), : seen.size(3)].float(), images.shape)


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1), nn.LeakyReLU(0.1), nn.Conv2d(width, width, 3, padding=1)
        )

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.layers(maps)
