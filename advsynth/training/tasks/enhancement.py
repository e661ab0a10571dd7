"""Training an enhancer on pairs of an adverse image and a clear one."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from advsynth.datasets import Dataset, read_dataset
from advsynth.datasets.provenance import has_weather, is_clear_copy
from advsynth.datasets.selection import ALL_SPLITS, select_split
from advsynth.errors import InputError
from advsynth.evaluation.predictors.enhancers import load_enhancer
from advsynth.evaluation.quality import compare, mean_by_condition
from advsynth.models.backbone import ResNetFeatures
from advsynth.models.checkpoint import load_model, model_file
from advsynth.models.enhancers.base import Enhancer
from advsynth.models.enhancers.dcpdn import Dcpdn, EdgeLoss, JointDiscriminator, l2_norms
from advsynth.models.factory import class_named, resolve
from advsynth.models.hub import fetch_model
from advsynth.recipes import Recipe
from advsynth.training.images import SplitImages
from advsynth.training.splits import data_digest, read_splits
from advsynth.training.task import Losses, MetricsByGroup, ParameterGroups, RunContext, Task
from advsynth.training.tasks.configs import DcpdnConfig, EnhancementConfig, EnhancerConfig
from advsynth.training.tasks.pairs import ImagePairs, RenderedPairs, StoredPairs

_EDGE_NETWORK = "timm/resnet18.a1_in1k"
_WAYS_OUT = "Name a folder with --set dcpdn.edge_weights=FOLDER, or do without with --set dcpdn.feature_weight=0"


class PixelObjective(nn.Module):
    """The ``l1`` or ``mse`` distance from the clear image."""

    discriminator = None

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def forward(self, model: Enhancer, pair: Mapping[str, Tensor], done: float) -> Losses:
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

    def forward(self, model: Dcpdn, pair: Mapping[str, Tensor], done: float) -> Losses:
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
        if discriminator := self.discriminator:
            losses["adversarial"] = config.adversarial_weight * discriminator.loss(
                made.transmission, made.image, true=True
            )
        yield "enhancer", losses
        if discriminator:
            on_fake = discriminator.loss(made.transmission.detach(), made.image.detach(), true=False)
            yield "discriminator", {"discriminator": discriminator.loss(truth, pair["clear"], true=True) + on_fake}


class EnhancementTask(Task):
    """One enhancer, scored by PSNR and SSIM beside those of its input."""

    config: EnhancementConfig
    model: Enhancer
    examples: ImagePairs
    headline = "psnr"

    def __init__(self, config: EnhancementConfig, context: RunContext) -> None:
        super().__init__(config, context)
        data, physical = config.data, config.model.name == "dcpdn"
        recipe, val_recipe = config.weather.recipes(context.effects)
        # Every condition is read, since the clear copies are the pairs of the others.
        every = data.model_copy(update={"conditions": ()})
        splits = read_splits(every, context.on_message, context.val_listing, labelled=False)
        self._originals = read_dataset(data.clear, orientation=data.orientation).images if data.clear else []
        self.examples = self._pairs(splits.train, recipe, layers=physical)
        self._scored = self._pairs(splits.val, val_recipe, validation=True)
        if physical and len(self.examples.blends) > 1:
            raise InputError("some of this haze was mixed in linear light and some in sRGB; DCPDN inverts only one")
        derived = {"input_size": data.long_side, "blend": min(self.examples.blends, default=None)}
        self.model = _start_enhancer(config.model, derived)
        self.model.trained_on |= splits.trained_on
        self.objective = DcpdnObjective(config.dcpdn) if physical else PixelObjective(config.pixel_loss)
        self.val_dataset, self.skipped = splits.val, splits.skipped
        self.about = {
            "started_from": None if config.model.weights == "none" else model_file(config.model.weights).name,
            "train_images": len(self.examples),
            "val_images": len(self._scored),
            "held_out": splits.held_out,
            "val_digest": data_digest(splits.val, val_recipe and [val_recipe.to_record(), data.size]),
        }
        originals = [(record.source, record.path.stat().st_size) for record in self._originals]
        self.fingerprint = data_digest(splits.train, self.about["val_digest"], recipe and recipe.to_record(), originals)

    def learners(self) -> ParameterGroups:
        """The enhancer, and DCPDN's discriminator."""
        networks = {"enhancer": self.model, "discriminator": self.objective.discriminator}
        return {name: [(network.parameters(), 1.0)] for name, network in networks.items() if network}

    def losses(self, batch: dict[str, Any], done: float) -> Losses:
        """The objective's."""
        maps = {key: value.permute(0, 3, 1, 2) for key, value in batch.items()}
        pair = {key: value / 255 if value.dtype == torch.uint8 else value for key, value in maps.items()}
        return self.objective(self.model, pair, done)

    def validate(self) -> MetricsByGroup:
        """Images go through the model as they do in `advsynth enhance`."""
        enhancer = load_enhancer(self.model)
        return mean_by_condition(
            (condition, compare(pair["image"], enhancer(pair["image"]), pair["clear"]))
            for (_, condition), pair in self.load_views(self._scored.whole, self._scored.views())
        )

    def _pairs(
        self, dataset: Dataset, recipe: Recipe | None, *, validation: bool = False, layers: bool = False
    ) -> ImagePairs:
        config, context = self.config, self.context
        records = select_split(dataset, ALL_SPLITS).filter(() if validation else config.data.conditions).images
        if recipe is None:
            stored = StoredPairs(dataset, records, self._originals, config.data, context.seed, layers)
            if lone := sum(not is_clear_copy(record) for record in records) - len(stored):
                context.on_message(f"warning: {lone:,} image(s) are left out, since they have no clear pair")
            return stored
        if not any(condition.effects or condition.after for condition in recipe.conditions.values()):
            raise InputError("this recipe has no weather, so there would be nothing to restore")
        # An image that was written with weather is no clear image to aim at.
        clear = replace(dataset, images=[record for record in records if not has_weather(record)])
        if not clear.images:
            raise InputError(f"every image of {dataset.root} has weather already; leave out --weather")
        images = SplitImages(clear, recipe, config.data, config.weather, context, validation=validation)
        return RenderedPairs(images, layers)


def _start_enhancer(config: EnhancerConfig, derived: dict[str, Any]) -> Enhancer:
    """The network, with those of the `derived` options that it takes, and any starting weights."""
    earlier = None if config.weights == "none" else load_model(config.weights)
    stored = earlier.spec if isinstance(earlier, Enhancer) else {}
    if earlier and stored.get("name") != config.name:
        raise InputError(f"{config.weights} holds another network than {config.name}")
    taken = inspect.signature(class_named(config.name)).parameters
    spec = stored | config.spec
    model_class, options = resolve(spec | {key: value for key, value in derived.items() if key in taken})
    model = model_class(**options)
    try:
        if earlier:
            model.load_state_dict(earlier.state_dict())
            model.trained_on = earlier.trained_on
    except RuntimeError as error:
        raise InputError(f"{config.weights} holds a {config.name} of another size than this config's") from error
    return model
