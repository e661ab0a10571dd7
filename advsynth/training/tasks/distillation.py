"""Training FCOS with PCW-UDM beside a frozen teacher that sees the clear image: equation 15 of its paper."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from advsynth.datasets.provenance import clear_pairs, is_clear_copy
from advsynth.errors import InputError
from advsynth.files import file_hash
from advsynth.models.checkpoint import load_model, model_file
from advsynth.models.fcos import Fcos
from advsynth.models.pcw import PcwFcos, frequency_loss, spatial_loss
from advsynth.pipeline import load_sample
from advsynth.training.images import SplitImages
from advsynth.training.splits import TrainingSplits
from advsynth.training.task import Losses, RunContext
from advsynth.training.tasks.configs import DistillationConfig
from advsynth.training.tasks.detection import DetectionExample, DetectionExamples, DetectionTask


class StoredPairExamples(DetectionExamples):
    """With the clear view from a dataset that advsynth wrote with clear copies."""

    def __init__(self, images: SplitImages, splits: TrainingSplits) -> None:
        super().__init__(images)
        # The clear copies serve as pairs even where they are not among the conditions to learn from.
        self._pairs = clear_pairs(splits.train.images, splits.source.images)
        for record in splits.train.images:
            if record.source not in self._pairs and not is_clear_copy(record):
                raise InputError(
                    f"the teacher needs a clear pair for each image, and {record.source} has none; give clear images "
                    "with --weather paper-pcw-udm, or a dataset that was generated with clear copies"
                )

    def load(self, index: int, epoch: int) -> DetectionExample:
        """Both images in the same window."""
        example, record = super().load(index, epoch), self.images.record(index)
        clear = example.pixels
        if record.source in self._pairs:
            pair = load_sample(self._pairs[record.source], None)
            own = replace(pair, source=record.source, annotations=record.annotations)
            clear = self.images.window(own, epoch).apply(pair.pixels)
        return replace(example, pixels=np.dstack([example.pixels, clear]))


class DistillationTask(DetectionTask):
    """The detector's losses, and two that distil a frozen teacher's features of the clear image into its own.

    Attributes:
        teacher: The backbone and pyramid of an FCOS; None if neither loss is on.
        taught: Whether the teacher has its final weights.
    """

    config: DistillationConfig
    model: PcwFcos
    taught: Tensor

    def __init__(self, config: DistillationConfig, context: RunContext) -> None:
        checkpoint = config.teacher.checkpoint
        given = load_model(checkpoint) if checkpoint else None
        if not isinstance(given, Fcos | None):
            raise InputError(f"the teacher must be an FCOS, and {checkpoint} holds another network")
        if checkpoint and config.model.weights == "auto":  # Features mean the same only if they have one origin.
            config = config.model_copy(update={"model": config.model.model_copy(update={"weights": str(checkpoint)})})
        super().__init__(config, context)
        if given and given.spec["width"] != self.model.spec["width"]:
            raise InputError(f"the teacher is {given.spec['width']} wide, and the student {self.model.spec['width']}")
        self.teacher: nn.Module | None = None
        if config.teacher.is_on:
            self.teacher = copy.deepcopy((given or self.model).net.backbone).requires_grad_(False)
        self.register_buffer("taught", torch.tensor(given is not None))
        self._clear_until = 0.0 if given else config.teacher.clear_share
        self._frozen = False
        if checkpoint:
            self.fingerprint += str(file_hash(model_file(checkpoint)))

    def make_examples(self, images: SplitImages, splits: TrainingSplits, with_clear: bool = False) -> DetectionExamples:
        """Each with its clear view, if there is a teacher to see it."""
        if self.config.teacher.is_on and not self.config.weather.recipe:
            return StoredPairExamples(images, splits)
        return super().make_examples(images, splits, self.config.teacher.is_on)

    def losses(self, batch: dict[str, Any], done: float) -> Losses:
        """Plain FCOS on the clear images until there is a teacher; then the paper's sum."""
        if self.teacher is None:
            yield from super().losses(batch, done)
            return
        model, weights = self.model, self.config.teacher
        pairs, targets = self.examples.unpack(batch)
        images, clear = (model.pad(each).contiguous(memory_format=torch.channels_last) for each in pairs.chunk(2, 1))
        if done < self._clear_until:
            yield "detector", model.pyramid_loss(Fcos.pyramid(model, clear), targets)
            return
        if not self._frozen and not self.taught:  # The flag spares a wait for the device at every step.
            self.teacher.load_state_dict(model.net.backbone.state_dict())
            self.taught.fill_(True)
        self._frozen = True
        with torch.no_grad():
            teacher_levels = list(self.teacher.eval()(clear).values())
        levels = model.pyramid(images)
        losses = model.pyramid_loss(levels, targets)
        if weights.spatial_weight:
            losses["spatial"] = weights.spatial_weight * spatial_loss(levels, teacher_levels)
        if weights.frequency_weight:
            losses["frequency"] = weights.frequency_weight * frequency_loss(levels, teacher_levels)
        yield "detector", losses
