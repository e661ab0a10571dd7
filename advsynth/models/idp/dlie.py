"""DLIE: white balance, gamma, contrast, tone and sharpening, set for each image by a small network."""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from advsynth.models.enhancers.base import resized
from advsynth.scene.colour import LUMA

SEEN_PX = 256

_TONE_PIECES = 8
_DARKEST = 1e-4  # A power's gradient is infinite at zero.
_BINOMIAL = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)


class FilterSettings(NamedTuple):
    """One row for each image.

    Attributes:
        white_balance: (B, 3) gains, 2/3 to 3/2.
        gamma: (B, 1), 1/3 to 3.
        contrast: (B, 1), -1 to 1.
        tone: (B, 3, 8): for each channel, the slopes of a curve of eight straight pieces. Their mean is one.
        sharpening: (B, 1), -2 to 2: the product of equation 10's beta and lambda.
    """

    white_balance: Tensor
    gamma: Tensor
    contrast: Tensor
    tone: Tensor
    sharpening: Tensor


class Dlie(nn.Module):
    """Maps (B, 3, H, W) RGB in 0..1 to the same. It starts as the identity."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in itertools.pairwise((3, 16, 32, 32, 32, 32)):
            layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.LeakyReLU(0.1)]
        last = nn.Linear(64, 6 + 3 * _TONE_PIECES)
        for parameter in last.parameters():
            nn.init.zeros_(parameter)
        self.estimator = nn.Sequential(
            *layers, nn.AvgPool2d(2), nn.Flatten(), nn.Linear(32 * (SEEN_PX // 64) ** 2, 64), nn.LeakyReLU(0.1), last
        )
        self.luminance_logits = nn.Parameter(torch.tensor(LUMA).log())  # equation 7's adjustable weights

    def settings(self, images: Tensor) -> FilterSettings:
        """What the network chooses, from the images at 256 px."""
        chosen = self.estimator(resized(images.detach(), (SEEN_PX, SEEN_PX)) * 2 - 1).float().tanh()
        balance, gamma, contrast, tone, sharpening = chosen.split([3, 1, 1, 3 * _TONE_PIECES, 1], 1)
        slopes = 2 ** tone.unflatten(1, (3, _TONE_PIECES))
        return FilterSettings(1.5**balance, 3**gamma, contrast, slopes / slopes.mean(2, keepdim=True), 2 * sharpening)

    def forward(self, images: Tensor) -> Tensor:
        """The filtered images."""
        return apply_filters(images.float(), self.settings(images), self.luminance_logits.softmax(0))


def apply_filters(images: Tensor, settings: FilterSettings, luminance_weights: Tensor) -> Tensor:
    """The paper's table 1 and equations 7 to 10, in that order."""
    balance, gamma, contrast, slopes, sharpening = (each[..., None, None] for each in settings)
    images = (images * balance).clamp(_DARKEST, 1) ** gamma

    luminance = (images * luminance_weights[:, None, None]).sum(1, keepdim=True).clamp(min=_DARKEST)
    gain = (1 - torch.cos(math.pi * luminance)) / (2 * luminance)
    images = (images * (1 + contrast * (gain - 1))).clamp(0, 1)

    toned = images * slopes[:, :, 0]
    for knee, change in enumerate(slopes.diff(dim=2).unbind(2), 1):
        toned = torch.addcmul(toned, change, (images - knee / _TONE_PIECES).relu())

    return (toned + sharpening * (toned - _blurred(toned))).clamp(0, 1)


def _blurred(images: Tensor) -> Tensor:
    """A Gaussian of about one pixel, as sums of shifted copies, which autocast leaves in float32."""
    result = nn.functional.pad(images, (2, 2, 2, 2), mode="replicate")
    for axis in (2, 3):
        shifted = [result.narrow(axis, start, images.size(axis)) for start in range(len(_BINOMIAL))]
        result = shifted[0] * _BINOMIAL[0]
        for copy, weight in zip(shifted[1:], _BINOMIAL[1:], strict=True):
            result = result.add(copy, alpha=weight)
    return result
