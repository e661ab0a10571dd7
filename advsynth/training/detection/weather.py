"""Examples with live weather, rendered in the loader's workers or on the training device."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from advsynth.augment import WeatherDataset
from advsynth.datasets import Annotation, Dataset
from advsynth.depth import DepthProvider, DepthSettings
from advsynth.errors import InputError
from advsynth.models.detector import Target, fitted_shape
from advsynth.pipeline.sample import Sample, weather_sample
from advsynth.pipeline.warp import PADDING_INVERSE
from advsynth.recipes import Draw, Recipe
from advsynth.recipes.schema import Augment
from advsynth.rendering.batch import render_batch
from advsynth.rendering.measure import ObjectState
from advsynth.training.detection.config import DetectionConfig, WeatherConfig
from advsynth.training.detection.examples import NO_KEYPOINTS, Example, FramedExamples, stacked
from advsynth.training.splits import TrainingSplits
from advsynth.training.task import RunContext

_THUMBNAIL_PX = 160


def depth_for(dataset: Dataset, recipe: Recipe, weather: WeatherConfig, context: RunContext) -> DepthProvider | str:
    """Depth for a recipe, with any model already run. One that only has Albumentations steps gets none."""
    if not any(condition.effects for condition in recipe.conditions.values()):
        return "geometry"
    settings = DepthSettings(**weather.depth, device=str(context.device))
    provider = DepthProvider(dataset, settings)
    provider.prepare(dataset.images, context.on_progress)
    return provider


def scored_weather(
    dataset: Dataset, recipe: Recipe, weather: WeatherConfig, max_side: int | None, context: RunContext
) -> WeatherDataset:
    """Weather to validate on: one seed and no augmentation, so that every run is scored on the same pixels."""
    depth = depth_for(dataset, recipe, weather, context)
    plain = recipe.model_copy(update={"augment": Augment()})
    return WeatherDataset(dataset, plain, seed=0, split="all", depth=depth, max_side=max_side)


class WeatherExamples(FramedExamples):
    """Weather is rendered after framing, so on no pixel that is thrown away. Objects that it erases are not learned."""

    renders = True

    def __init__(self, parts: TrainingSplits, recipe: Recipe, config: DetectionConfig, context: RunContext) -> None:
        super().__init__(parts, config.data, context.seed)
        if not self.renders and any(recipe.steps(name)[1] for name in recipe.conditions):
            raise InputError("this recipe has steps after its weather, which run on the CPU; use --render workers")
        depth = depth_for(parts.train, recipe, config.weather, context)
        self.weather = WeatherDataset(
            parts.train,
            recipe,
            seed=context.seed,
            split="all",
            depth=depth,
            p=config.weather.share,
            render=self.renders,
        )

    def load(self, index: int, epoch: int) -> Example:
        """One example, which depends only on the seed, the image and the epoch."""
        done, _ = self.weather.sample(index, epoch, fit=partial(self._framed, epoch))
        return Example(done.sample.pixels, visible_objects(done.sample.annotations, done.states))

    def _framed(self, epoch: int, sample: Sample) -> Sample:
        frame, objects = self.frame(sample.pixels, sample.annotations, sample.source, epoch)
        return replace(sample, annotations=objects).moved(frame.apply(sample.pixels), frame.warp, NO_KEYPOINTS)


class DeviceWeatherExamples(WeatherExamples):
    """The same draws, but workers hand over clear images with their depth, and whole batches are rendered."""

    renders = False

    def load(self, index: int, epoch: int) -> Example:
        """A clear example, with what its weather will be."""
        done, drawn = self.weather.sample(index, epoch, fit=partial(self._framed, epoch))
        clear = done.clear
        return Example(clear.pixels, self._surviving(clear, drawn), (clear, drawn))

    def collate(self, examples: Sequence[Example]) -> dict[str, Any]:
        """Also the depth, and each image's effects, seed, boxes and camera as seen on the batch's larger canvas."""
        batch = super().collate(examples)
        height, width = batch["images"].shape[1:3]
        samples, draws = zip(*(example.pending for example in examples), strict=True)
        batch["depth"] = stacked([sample.inverse_depth.astype(np.float16) for sample in samples], PADDING_INVERSE)
        batch["weather"] = {
            "effects": [drawn.effects for drawn in draws],
            "seeds": [drawn.seed for drawn in draws],
            "boxes": [sample.boxes for sample in samples],
            "cameras": [
                each.camera.with_intrinsics(each.camera.intrinsics(*each.size), width, height) for each in samples
            ],
        }
        return batch

    def unpack(self, batch: dict[str, Any]) -> tuple[torch.Tensor, list[Target]]:
        """Render, leaving the padding as it is."""
        images, targets = super().unpack(batch)
        rendered = render_batch(
            images,
            inverse_depth=batch["depth"],
            blend=self.weather.recipe.blend,
            padding_inverse=PADDING_INVERSE,
            **batch["weather"],
        )
        return rendered.contiguous(memory_format=torch.channels_last), targets

    def _surviving(self, clear: Sample, drawn: Draw) -> list[Annotation]:
        """Weather looks alike at any size, so a thumbnail tells what it erases without a wait for the device."""
        if not (drawn.effects and clear.annotations):
            return clear.annotations
        height, width = fitted_shape(clear.size[1], clear.size[0], min(_THUMBNAIL_PX, max(clear.size)))
        numbered = replace(clear, annotations=[replace(each, id=at) for at, each in enumerate(clear.annotations)])
        small = weather_sample(numbered.resized((width, height)), drawn, blend=self.weather.recipe.blend)
        return [clear.annotations[int(each.id)] for each in visible_objects(small.sample.annotations, small.states)]


def visible_objects(annotations: Sequence[Annotation], states: Sequence[ObjectState]) -> list[Annotation]:
    """Those that the weather did not erase."""
    return [annotation for annotation, state in zip(annotations, states, strict=True) if state.visible]
