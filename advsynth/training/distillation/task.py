"""Training FCOS with PCW-UDM: equation 15 of its paper."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from advsynth.errors import InputError
from advsynth.files import file_hash
from advsynth.models.checkpoint import load_model, model_file
from advsynth.models.fcos import Fcos
from advsynth.models.pcw import frequency_loss, spatial_loss
from advsynth.models.pcw.detector import PcwFcos
from advsynth.recipes import Recipe
from advsynth.training.detection.examples import FramedExamples
from advsynth.training.detection.task import DetectionTask
from advsynth.training.distillation.config import DistillationConfig
from advsynth.training.distillation.examples import DevicePairs, LivePairs, WrittenPairs
from advsynth.training.enhancement.pairs import check_alignment
from advsynth.training.splits import TrainingSplits
from advsynth.training.task import RunContext


class DistillationTask(DetectionTask):
    """The detector's losses, and two that draw its cleaned features to a frozen teacher's features of the clear image.

    Attributes:
        teacher: The backbone and pyramid of an FCOS; None if neither loss is on.
        taught: Whether the teacher has its final weights.
    """

    config: DistillationConfig
    model: PcwFcos
    taught: Tensor

    def __init__(self, config: DistillationConfig, context: RunContext) -> None:
        checkpoint = config.teacher.checkpoint
        given = _load_teacher(checkpoint) if checkpoint else None
        if checkpoint and config.model.weights == "auto":  # Features mean the same only if they have one origin.
            config = config.model_copy(update={"model": config.model.model_copy(update={"weights": str(checkpoint)})})
        super().__init__(config, context)
        if given and given.spec["width"] != self.model.spec["width"]:
            raise InputError(f"the teacher is {given.spec['width']} wide, and the student {self.model.spec['width']}")
        self.teacher: nn.Module | None = None
        if self._has_teacher():
            self.teacher = copy.deepcopy((given or self.model).net.backbone).requires_grad_(False)
        self.register_buffer("taught", torch.tensor(given is not None))
        self._clear_until = 0.0 if given else config.teacher.clear_share
        self._frozen = False
        if checkpoint:
            self.fingerprint += str(file_hash(model_file(checkpoint)))

    def _has_teacher(self) -> bool:
        return bool(self.config.teacher.spatial_weight or self.config.teacher.frequency_weight)

    def make_examples(self, parts: TrainingSplits, recipe: Recipe | None) -> FramedExamples:
        """Pairs, if there is a teacher to see them."""
        if not self._has_teacher():
            return super().make_examples(parts, recipe)
        if recipe is None:
            return WrittenPairs(parts, self.config.data, self.context.seed)
        check_alignment(recipe)
        kind = DevicePairs if self.config.weather.render == "device" else LivePairs
        return kind(parts, recipe, self.config, self.context)

    def losses(self, batch: dict[str, Any], done: float) -> Iterator[tuple[str, dict[str, Tensor]]]:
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
            wanted = list(self.teacher.eval()(clear).values())
        levels = model.pyramid(images)
        losses = model.pyramid_loss(levels, targets)
        if weights.spatial_weight:
            losses["spatial"] = weights.spatial_weight * spatial_loss(levels, wanted)
        if weights.frequency_weight:
            losses["frequency"] = weights.frequency_weight * frequency_loss(levels, wanted)
        yield "detector", losses


def _load_teacher(checkpoint: Path) -> Fcos:
    model = load_model(checkpoint)
    if not isinstance(model, Fcos):
        raise InputError(f"the teacher must be an FCOS, and {checkpoint} holds another network")
    return model
