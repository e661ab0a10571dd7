"""What DCPDN is trained with: the edge-preserving loss and the joint discriminator."""

import torch
from torch import Tensor, nn

from advsynth.models.backbone import ResNetFeatures
from advsynth.models.enhancers.base import padded

_PAPER_SIDE_PX = 512
_TINY_ENERGY = 1e-10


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
        """Minus the log of the chance that it gives to the pair being `true`, as in equation 8."""
        logits = self(transmission, images)
        return nn.functional.softplus(-logits if true else logits).mean()
