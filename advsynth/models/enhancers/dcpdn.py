"""DCPDN: networks for the transmission and the airlight, the edge-preserving loss and the joint discriminator."""

import itertools
from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from advsynth.models.backbone import ResNetFeatures
from advsynth.models.detector import InputSize
from advsynth.models.enhancers.base import Blend, Enhancer, padded, resized, unveil

_POOLS = (4, 8, 16, 32)
_AIRLIGHT_BOTTOM_PX = 4
_PAPER_SIDE_PX = 512
_TINY_ENERGY = 1e-10

Channels = Annotated[int, Field(ge=2, le=256)]


class Dehazed(NamedTuple):
    """The restored image (B, 3, H, W), and the transmission (B, 1, H, W) and sRGB airlight (B, 3, H, W) behind it."""

    image: Tensor
    transmission: Tensor
    airlight: Tensor


class Dcpdn(Enhancer):
    """The densely connected pyramid dehazing network.

    Args:
        blend: Where the haze that it learns from was mixed, and so where the scattering is inverted.
        width, growth, layers: See `TransmissionNet`.
        airlight_width, airlight_px: See `AirlightNet`.
    """

    def __init__(
        self,
        input_size: InputSize = 512,
        blend: Blend = "srgb",
        width: Channels = 64,
        growth: Channels = 32,
        layers: Annotated[int, Field(ge=1, le=32)] = 6,
        airlight_width: Channels = 16,
        airlight_px: Literal[32, 64, 128, 256, 512] = 512,
    ) -> None:
        sizes = {"width": width, "growth": growth, "layers": layers, "airlight_width": airlight_width}
        super().__init__("dcpdn", input_size=input_size, blend=blend, **sizes, airlight_px=airlight_px)
        self.blend = blend
        self.transmission = TransmissionNet(width, growth, layers)
        self.airlight = AirlightNet(airlight_width, airlight_px)

    def dehaze(self, images: Tensor, seen: Tensor) -> Dehazed:
        """`restore`, with the two maps."""
        transmission, airlight = (resized(net(seen), images.shape) for net in (self.transmission, self.airlight))
        return Dehazed(unveil(images, transmission, airlight, self.blend), transmission, airlight)

    def restore(self, images: Tensor, seen: Tensor) -> Tensor:
        return self.dehaze(images, seen).image


class TransmissionNet(nn.Module):
    """A convolution and four dense blocks down to 1/32, their mirror image back up, and pyramid pooling.

    Args:
        width: Channels after the first convolution.
        growth, layers: Each dense block has this many layers, and each layer adds this many channels.
    """

    def __init__(self, width: int, growth: int, layers: int) -> None:
        super().__init__()
        widths = [width * factor for factor in (1, 2, 3, 4, 6)]
        self.first = _convolution(3, width, 5, stride=2)
        steps = list(itertools.pairwise(widths))
        self.down = nn.ModuleList(_DenseBlock(outer, inner, growth, layers) for outer, inner in steps)
        # All but the deepest also take the encoder's map of their size.
        self.up = nn.ModuleList(
            _DenseBlock(inner * (1 + (inner != widths[-1])), outer, growth, layers) for outer, inner in steps[::-1]
        )
        last = max(width // 3, 4)
        self.last = _convolution(2 * width, last, 3)
        self.pyramid = nn.ModuleList(nn.Conv2d(last, 1, 1) for _ in _POOLS)
        self.refine = nn.Conv2d(last + len(_POOLS) + 3, 1, 3, padding=1, padding_mode="replicate")

    def forward(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) to (B, 1, H, W) in 0..1."""
        given = padded(images * 2 - 1, 64 if max(images.shape[-2:]) <= 32 else 32)  # Normalising needs two values.
        maps, skips = self.first(given), []
        for block in self.down:
            skips.append(maps)
            maps = nn.functional.avg_pool2d(block(maps), 2)
        for block in self.up:
            maps = torch.cat([nn.functional.interpolate(block(maps), scale_factor=2.0), skips.pop()], 1)
        maps = self.last(maps)  # still at half size, where pooling costs a quarter
        pooled = [
            resized(nn.functional.leaky_relu(level(nn.functional.avg_pool2d(maps, pool // 2)), 0.2), maps.shape)
            for level, pool in zip(self.pyramid, _POOLS, strict=True)
        ]
        full = resized(torch.cat([maps, *pooled], 1), given.shape)
        logits = self.refine(torch.cat([full, given.to(full.dtype)], 1))
        return logits[..., : images.size(2), : images.size(3)].float().sigmoid()


class AirlightNet(nn.Module):
    """A U-Net that sees the image as a square of `side_px` and halves it down to 4 px, so that it sees all of it."""

    def __init__(self, width: int, side_px: int) -> None:
        super().__init__()
        self.side_px = side_px
        levels = (side_px // _AIRLIGHT_BOTTOM_PX).bit_length()
        widths = [width * min(2**level, 8) for level in range(levels)]
        self.down = nn.ModuleList(_twice(outer, inner) for outer, inner in itertools.pairwise([3, *widths]))
        rising = list(itertools.pairwise(widths[::-1]))
        self.spread = nn.ModuleList(nn.ConvTranspose2d(inner, outer, 2, 2) for inner, outer in rising)
        self.up = nn.ModuleList(_twice(2 * outer, outer) for _, outer in rising)
        self.last = nn.Conv2d(width, 3, 1)
        nn.init.ones_(self.last.get_parameter("bias"))  # Airlight is bright.

    def forward(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) to (B, 3, side_px, side_px), sRGB in 0..1."""
        skips: list[Tensor] = []
        for block in self.down:
            given = nn.functional.max_pool2d(skips[-1], 2) if skips else resized(images, (self.side_px,) * 2) * 2 - 1
            skips.append(block(given))
        maps = skips.pop()
        for spread, block in zip(self.spread, self.up, strict=True):
            maps = block(torch.cat([spread(maps), skips.pop()], 1))
        return self.last(maps).float().sigmoid()


class _DenseBlock(nn.Module):
    """Layers that each see all before them, then a 1 x 1 transition."""

    def __init__(self, inputs: int, outputs: int, growth: int, layers: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_convolution(inputs + index * growth, growth, 3) for index in range(layers))
        self.transition = _convolution(inputs + layers * growth, outputs, 1)

    def forward(self, maps: Tensor) -> Tensor:
        for layer in self.layers:
            maps = torch.cat([maps, layer(maps)], 1)
        return self.transition(maps)


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    nn.init.normal_(layer.weight, std=0.02)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _twice(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(_convolution(inputs, outputs, 3), _convolution(outputs, outputs, 3))


def l2_norms(errors: Tensor) -> Tensor:
    """(B,): the Euclidean length of each image's errors, as if it had the paper's 512 x 512 values.

    The paper's losses are norms, not means. Beside means, its adversarial weight would rule all the rest.
    """
    return _PAPER_SIDE_PX * (errors.float().square().flatten(1).mean(1) + _TINY_ENERGY).sqrt()


class EdgeLoss(nn.Module):
    """The three terms of equations 4 to 6, unweighted, between two maps of (B, 1, H, W).

    Args:
        resnet: Its stem and its first block are the edge detectors, and do not learn. None leaves that term out.
    """

    def __init__(self, resnet: ResNetFeatures | None) -> None:
        super().__init__()
        self.stages = nn.ModuleList()
        if resnet:
            net = resnet.net
            self.stages += [nn.Sequential(net.conv1, net.bn1, net.act1), nn.Sequential(net.maxpool, net.layer1[0])]
        self.stages.requires_grad_(False)

    def forward(self, estimate: Tensor, truth: Tensor) -> dict[str, Tensor]:
        """``l2``, ``gradient`` and ``feature``."""
        self.stages.eval()
        errors = estimate - truth
        gradients = [l2_norms(errors.diff(dim=axis)).mean() for axis in (2, 3) if errors.size(axis) > 1]
        ours, theirs = ((each - 0.5).expand(-1, 3, -1, -1) for each in (estimate, truth))
        features = []
        for stage in self.stages:
            ours, theirs = stage(ours), stage(theirs)
            features.append(l2_norms(ours - theirs).mean())
        zero = errors.new_zeros(())
        return {"l2": l2_norms(errors).mean(), "gradient": sum(gradients, zero), "feature": sum(features, zero)}


class JointDiscriminator(nn.Module):
    """Tells, patch by patch, whether a transmission map and an image are a true pair (equation 3)."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in ((4, width), (width, 2 * width), (2 * width, 4 * width), (4 * width, 8 * width)):
            layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.LeakyReLU(0.2)]
        self.layers = nn.Sequential(*layers, nn.Conv2d(8 * width, 1, 3, padding=1))

    def forward(self, transmission: Tensor, images: Tensor) -> Tensor:
        """Logits of being true, at 1/16 of the size."""
        # On the CPU, torch's bfloat16 gradient of a strided convolution is wrong for a map that is one pixel wide.
        return self.layers(padded(torch.cat([transmission, images.clamp(0, 1)], 1) * 2 - 1, 16)).float()

    def loss(self, transmission: Tensor, images: Tensor, *, true: bool) -> Tensor:
        """Minus the log of the probability that it gives to the pair being `true`, as in equation 8."""
        logits = self(transmission, images)
        return nn.functional.softplus(-logits if true else logits).mean()
