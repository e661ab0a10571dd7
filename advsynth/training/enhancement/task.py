"""Training an enhancer."""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from advsynth.augment import WeatherDataset
from advsynth.datasets import Dataset, read_dataset
from advsynth.datasets.listings import VAL_FILE
from advsynth.datasets.provenance import has_weather, is_clear_copy
from advsynth.datasets.selection import Selection, narrow
from advsynth.errors import InputError
from advsynth.evaluation.leakage import source_hashes
from advsynth.evaluation.predictors.enhancers import load_enhancer
from advsynth.evaluation.quality import compare, mean_by_condition
from advsynth.evaluation.running import ahead
from advsynth.models.checkpoint import load_model, model_file
from advsynth.models.enhancers.base import Enhancer
from advsynth.models.factory import class_named, resolve
from advsynth.recipes import Recipe
from advsynth.training.detection.weather import depth_for, scored_weather
from advsynth.training.enhancement.config import EnhancementConfig, EnhancerConfig
from advsynth.training.enhancement.objectives import DcpdnObjective, PixelObjective, Turns
from advsynth.training.enhancement.pairs import LivePairs, Pair, Pairs, WrittenPairs
from advsynth.training.splits import digest, read_splits, write_listing
from advsynth.training.task import MetricsByGroup, RunContext, Task


class EnhancementTask(Task):
    """One enhancer, scored by PSNR and SSIM beside those of its input."""

    model: Enhancer
    examples: Pairs
    headline = "psnr"

    def __init__(self, config: EnhancementConfig, context: RunContext) -> None:
        super().__init__()
        self.config, self.context, self.skipped = config, context, []
        data, weather, physical = config.data, config.weather, config.model.name == "dcpdn"
        recipe, val_recipe = weather.recipes()
        # Every condition is read, since the clear copies are the pairs of the others.
        parts = read_splits(data.model_copy(update={"conditions": ()}), context.on_message, labelled=False)
        self.skipped += parts.skipped
        self._originals = read_dataset(data.clear, orientation=data.orientation).images if data.clear else []
        self.examples = self._pairs(parts.train, recipe, learning=True, layers=physical)
        self._val_dataset = parts.val
        self._scored = self._pairs(parts.val, val_recipe, learning=False, layers=False)
        if physical and len(self.examples.blends) > 1:
            raise InputError("some of this haze was mixed in linear light and some in sRGB; DCPDN inverts only one")
        derived = {"input_size": data.long_side, "blend": min(self.examples.blends, default=None)}
        self.model = _started(config.model, derived)
        self.model.trained_on |= source_hashes(parts.train.images)
        self.objective = DcpdnObjective(config.dcpdn) if physical else PixelObjective(config.pixel_loss)
        self.about = {
            "started_from": None if config.model.weights == "none" else model_file(config.model.weights).name,
            "train_images": len(self.examples),
            "val_images": len(self._scored),
            "held_out": parts.held_out,
            "val_digest": digest(parts.val, val_recipe and [val_recipe.to_record(), data.size]),
        }
        clear_files = [(record.source, record.path.stat().st_size) for record in self._originals]
        self.fingerprint = digest(parts.train, self.about["val_digest"], recipe and recipe.to_record(), clear_files)

    def describe(self) -> str:
        """The model and the image counts."""
        about = self.about
        return (
            f"training {self.config.model.name} with {about['train_images']:,} images, scoring {about['val_images']:,}"
        )

    def learners(self) -> dict[str, list[tuple[Iterator[nn.Parameter], float]]]:
        """The enhancer, and DCPDN's discriminator."""
        networks = {"enhancer": self.model, "discriminator": self.objective.discriminator}
        return {name: [(network.parameters(), 1.0)] for name, network in networks.items() if network}

    def losses(self, batch: dict[str, Any], done: float) -> Turns:
        """The objective's."""
        maps = {key: value.permute(0, 3, 1, 2) for key, value in batch.items()}
        pair = {key: value / 255 if value.dtype == torch.uint8 else value for key, value in maps.items()}
        return self.objective(self.model, pair, done)

    def validate(self) -> MetricsByGroup:
        """Images go through the model as they do in `advsynth enhance`."""
        write_listing(self._val_dataset, self.context.folder / VAL_FILE)
        enhancer, views, compared = load_enhancer(self.model), list(self._scored.views()), []
        for done, ((_, condition), pair) in enumerate(zip(views, ahead(self._whole, views, 2), strict=True), 1):
            self.context.on_progress("validating", done, len(views))
            if not isinstance(pair, str):
                compared.append((condition, compare(pair["image"], enhancer(pair["image"]), pair["clear"])))
            elif pair not in self.skipped:
                self.skipped.append(pair)
                self.context.on_message(f"warning: not validated on {pair}")
        if not compared:
            raise InputError(f"no validation image can be used; the last: {self.skipped[-1]}")
        return mean_by_condition(compared)

    def _whole(self, view: tuple[int, str]) -> Pair | str:
        try:
            return self._scored.whole(*view)
        except InputError as error:
            return str(error)

    def _pairs(self, dataset: Dataset, recipe: Recipe | None, *, learning: bool, layers: bool) -> Pairs:
        data, context = self.config.data, self.context
        images = narrow(Selection(dataset, data.split, dataset.images), data.conditions if learning else ()).images
        if recipe is None:
            written = WrittenPairs(dataset, images, self._originals, data, context.seed, layers)
            if lone := sum(not is_clear_copy(record) for record in images) - len(written):
                context.on_message(f"warning: {lone:,} image(s) are left out, since they have no clear pair")
            return written
        if not any(condition.effects or condition.after for condition in recipe.conditions.values()):
            raise InputError("this recipe has no weather, so there would be nothing to restore")
        # An image that was written with weather is no clear image to aim at.
        clear = [record for record in images if not has_weather(record)]
        if not clear:
            raise InputError(f"every image of {dataset.root} has weather already; leave out --weather")
        dataset = replace(dataset, images=clear)
        weather = self.config.weather
        if learning:
            depth = depth_for(dataset, recipe, weather, context)
            live = WeatherDataset(dataset, recipe, seed=context.seed, split="all", depth=depth, p=weather.share)
        else:
            live = scored_weather(dataset, recipe, weather, data.long_side, context)
        return LivePairs(live, data, context.seed, layers)


def _started(config: EnhancerConfig, derived: dict[str, Any]) -> Enhancer:
    """The network, with those of the `derived` options that it takes, and any starting weights."""
    earlier = None if config.weights == "none" else load_model(config.weights)
    stored = earlier.spec if isinstance(earlier, Enhancer) else {}
    if earlier and stored.get("name") != config.name:
        raise InputError(f"{config.weights} holds another network than {config.name}")
    taken = inspect.signature(class_named(config.name)).parameters
    spec = {**stored, "name": config.name, **config.options}
    model_class, options = resolve(spec | {key: value for key, value in derived.items() if key in taken})
    model = model_class(**options)
    try:
        if earlier:
            model.load_state_dict(earlier.state_dict())
            model.trained_on = earlier.trained_on
    except RuntimeError as error:
        raise InputError(f"{config.weights} holds a {config.name} of another size than this config's") from error
    return model
