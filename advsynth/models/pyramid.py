"""A feature pyramid on a ResNet, as torchvision's detectors take it."""

from collections import OrderedDict
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn
from torchvision.ops.feature_pyramid_network import ExtraFPNBlock, FeaturePyramidNetwork

from advsynth.models.backbone import ResNetFeatures

# FCOS normalises in 32 groups, each of which needs two values even on a 1 x 1 map.
Width = Annotated[int, Field(ge=64, le=1024, multiple_of=32)]


class Pyramid(nn.Module):
    """Maps images to `width`-channel levels: one for each ResNet stage from `first_stage` on, then `extra`'s."""

    def __init__(self, resnet: ResNetFeatures, first_stage: int, width: int, extra: ExtraFPNBlock) -> None:
        super().__init__()
        self.body = resnet
        self.fpn = FeaturePyramidNetwork(resnet.channels[first_stage:], width, extra_blocks=extra)
        self.first_stage = first_stage
        self.out_channels = width

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """The levels by name, finest first."""
        maps = self.body(images)[self.first_stage :]
        return self.fpn(OrderedDict((str(level), features) for level, features in enumerate(maps)))
