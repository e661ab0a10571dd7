"""What an enhancer lowers: a pixel loss, or DCPDN's staged sum."""

from collections.abc import Iterator, Mapping

from torch import Tensor, nn

from advsynth.models.backbone import ResNetFeatures
from advsynth.models.enhancers.base import Enhancer
from advsynth.models.enhancers.dcpdn import Dcpdn
from advsynth.models.enhancers.dcpdn_losses import EdgeLoss, JointDiscriminator, l2_norms
from advsynth.models.hub import fetch_model
from advsynth.training.enhancement.config import DcpdnConfig

Turns = Iterator[tuple[str, dict[str, Tensor]]]

_EDGE_NETWORK = "timm/resnet18.a1_in1k"
_WAYS_OUT = "Name a folder with --set dcpdn.edge_weights=FOLDER, or do without with --set dcpdn.feature_weight=0"


class PixelObjective(nn.Module):
    """The ``l1`` or ``mse`` distance from the clear image."""

    discriminator = None

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def forward(self, model: Enhancer, pair: Mapping[str, Tensor], done: float) -> Turns:
        """Examples are already at the size that the network sees."""
        errors = model.restore(pair["image"], pair["image"]) - pair["clear"]
        yield "enhancer", {self.name: (errors.abs() if self.name == "l1" else errors.square()).mean()}


class DcpdnObjective(nn.Module):
    """Equation 7 of its paper. Until the joint stage, no loss reaches both networks."""

    def __init__(self, config: DcpdnConfig) -> None:
        super().__init__()
        self.config = config
        resnet = ResNetFeatures("resnet18") if config.feature_weight else None
        if resnet and config.edge_weights != "none":
            source = _EDGE_NETWORK if config.edge_weights == "auto" else config.edge_weights
            resnet.load_pretrained(str(fetch_model(source, ways_out=_WAYS_OUT).folder))
        self.edges = EdgeLoss(resnet)
        self.discriminator = JointDiscriminator(config.discriminator_width) if config.adversarial_weight else None

    def forward(self, model: Dcpdn, pair: Mapping[str, Tensor], done: float) -> Turns:
        """The generator's losses and then, in the joint stage, the discriminator's."""
        config, truth = self.config, pair["transmission"]
        made = model.dehaze(pair["image"], pair["image"])
        weights = {"l2": config.l2_weight, "gradient": config.gradient_weight, "feature": config.feature_weight}
        edges = self.edges(made.transmission, truth)
        losses = {f"transmission_{name}": weights[name] * loss for name, loss in edges.items()}
        veiled = truth.flatten(1).amin(1) < 1  # A clear image has no airlight to find.
        losses["airlight"] = (l2_norms(made.airlight - pair["airlight"]) * veiled).mean()
        if done < config.apart_share:
            yield "enhancer", losses
            return
        losses["image"] = l2_norms(made.image - pair["clear"]).mean()
        if judge := self.discriminator:
            losses["adversarial"] = config.adversarial_weight * judge.loss(made.transmission, made.image, true=True)
        yield "enhancer", losses
        if judge:
            false = judge.loss(made.transmission.detach(), made.image.detach(), true=False)
            yield "discriminator", {"discriminator": judge.loss(truth, pair["clear"], true=True) + false}
