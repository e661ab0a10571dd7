"""Training a detector."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from advsynth.datasets.listings import VAL_FILE
from advsynth.evaluation.leakage import source_hashes
from advsynth.models.detector import Detector
from advsynth.models.pretrained import start_detector
from advsynth.recipes import Recipe
from advsynth.training.detection.config import DetectionConfig
from advsynth.training.detection.examples import FramedExamples
from advsynth.training.detection.validation import Validation
from advsynth.training.splits import TrainingSplits, digest, read_splits, write_listing
from advsynth.training.state import begun_with_head_norm
from advsynth.training.task import MetricsByGroup, RunContext, Task


class DetectionTask(Task):
    """One detector, lowering the sum of its own losses."""

    model: Detector
    examples: FramedExamples
    headline = "map50_95"

    def __init__(self, config: DetectionConfig, context: RunContext) -> None:
        super().__init__()
        self.config, self.context = config, context
        recipe, val_recipe = config.weather.recipes()
        parts = read_splits(config.data, context.on_message)
        spec = config.model.spec | {"class_names": parts.class_names, "input_size": config.data.long_side}
        on_crops = bool(config.data.crop) and not begun_with_head_norm(context.folder)
        self.model, weights = start_detector(spec, config.model.weights, on_crops=on_crops)
        self.model.trained_on |= source_hashes(parts.train.images)
        if weights is None and config.model.weights != "none":
            context.on_message(f"warning: {spec['name']} starts from random weights; name a .pt file with --weights")
        self.examples = self.make_examples(parts, recipe)
        self.validation = _validation(parts, val_recipe, config, context)
        self.skipped = self.validation.skipped  # the same list, which grows as validation finds more
        self.skipped += parts.skipped
        self.about = {
            "started_from": weights,
            "train_images": len(parts.train.images),
            "val_images": len(parts.val.images),
            "held_out": parts.held_out,
            "val_digest": digest(parts.val, parts.class_names, val_recipe and val_recipe.to_record()["conditions"]),
        }
        self.fingerprint = digest(parts.train, self.about["val_digest"], recipe and recipe.to_record())

    def make_examples(self, parts: TrainingSplits, recipe: Recipe | None) -> FramedExamples:
        """The training data. A subclass may want more in each example."""
        return _examples(parts, recipe, self.config, self.context)

    def describe(self) -> str:
        """The model, its starting weights and the image counts."""
        about = self.about
        return (
            f"training {self.config.model.name} from {about['started_from'] or 'random weights'} "
            f"with {about['train_images']:,} images, scoring {about['val_images']:,}"
        )

    def learners(self) -> dict[str, list[tuple[Iterator[nn.Parameter], float]]]:
        """One optimiser, with the backbone at its own rate."""
        backbone = set(self.model.backbone_parameters())
        rest = (parameter for parameter in self.model.parameters() if parameter not in backbone)
        return {"detector": [(self.model.backbone_parameters(), self.config.model.backbone_lr_share), (rest, 1.0)]}

    def losses(self, batch: dict[str, Any], done: float) -> Iterator[tuple[str, dict[str, Tensor]]]:
        """The detector's losses."""
        yield "detector", self.model.loss(*self.examples.unpack(batch))

    def validate(self) -> MetricsByGroup:
        """Precision, recall and mAP in each condition. The images are listed beside the weights."""
        write_listing(self.validation.dataset, self.context.folder / VAL_FILE)
        # Images are held at their full size until they are batched, so batches stay small.
        batch_size = (
            1 if self.context.device.type == "cpu" else min(8, self.config.batch_size // self.config.accumulate)
        )
        return self.validation.run(self.model, batch_size, self.context)


# The renderer and the depth models take seconds to import, so a run without weather does not.


def _examples(
    parts: TrainingSplits, recipe: Recipe | None, config: DetectionConfig, context: RunContext
) -> FramedExamples:
    if recipe is None:
        return FramedExamples(parts, config.data, context.seed)
    from advsynth.training.detection.weather import DeviceWeatherExamples, WeatherExamples

    kind = DeviceWeatherExamples if config.weather.render == "device" else WeatherExamples
    return kind(parts, recipe, config, context)


def _validation(
    parts: TrainingSplits, recipe: Recipe | None, config: DetectionConfig, context: RunContext
) -> Validation:
    if recipe is None:
        return Validation(parts.val, parts.class_names, None)
    from advsynth.training.detection.weather import scored_weather

    weather = scored_weather(parts.val, recipe, config.weather, config.data.long_side, context)
    return Validation(parts.val, parts.class_names, weather)
