"""AOD-Net of Li and others, and its five convolutions, which TRA uses too."""

import torch
from torch import Tensor, nn

from advsynth.models.enhancers.base import Enhancer


class FiveConvolutions(nn.Module):
    """Kernels of 1, 3, 5, 7 and 3 px, each fed with several of those before it. The last has no activation."""

    def __init__(self, inputs: int, width: int, outputs: int, start_at: float) -> None:
        super().__init__()
        self.first = nn.Conv2d(inputs, width, 1)
        self.second = nn.Conv2d(width, width, 3, padding=1)
        self.third = nn.Conv2d(2 * width, width, 5, padding=2)
        self.fourth = nn.Conv2d(2 * width, width, 7, padding=3)
        self.fifth = nn.Conv2d(4 * width, outputs, 3, padding=1)
        # With so few channels, one that starts below zero everywhere is a large loss.
        for layer in (self.first, self.second, self.third, self.fourth):
            nn.init.constant_(layer.get_parameter("bias"), 0.5)
        self.fifth.weight.detach().mul_(0.1)
        nn.init.constant_(self.fifth.get_parameter("bias"), start_at)

    def forward(self, maps: Tensor) -> Tensor:
        """(B, inputs, H, W) to (B, outputs, H, W), in float32."""
        first = self.first(maps).relu()
        second = self.second(first).relu()
        third = self.third(torch.cat([first, second], 1)).relu()
        fourth = self.fourth(torch.cat([second, third], 1)).relu()
        return self.fifth(torch.cat([first, second, third, fourth], 1)).float()


class AodNet(Enhancer):
    """Folds transmission and airlight into one map K, and gives ``K I - K + 1``. It has 1,761 parameters."""

    reach_px = 7

    def __init__(self) -> None:
        super().__init__("aod-net")
        self.layers = FiveConvolutions(3, 3, 3, start_at=1.0)

    def restore(self, images: Tensor, seen: Tensor) -> Tensor:
        """K starts near one, which leaves the image as it is. It follows each pixel, so it is never resized."""
        return self.layers(images).relu() * (images - 1) + 1
