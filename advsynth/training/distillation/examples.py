"""A detector's examples with six channels: the image, then the same view without weather."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from advsynth.datasets import read_dataset, read_photo
from advsynth.datasets.provenance import clear_pairs, is_clear_copy
from advsynth.errors import InputError
from advsynth.models.detector import Target
from advsynth.training.detection.config import DataConfig
from advsynth.training.detection.examples import Example, FramedExamples
from advsynth.training.detection.weather import DeviceWeatherExamples, WeatherExamples, visible_objects
from advsynth.training.splits import TrainingSplits


class WrittenPairs(FramedExamples):
    """From a dataset that advsynth wrote with clear copies."""

    def __init__(self, parts: TrainingSplits, config: DataConfig, seed: int) -> None:
        super().__init__(parts, config, seed)
        images = parts.train.images
        # The clear copies serve as pairs even where they are not among the conditions to learn from.
        among = read_dataset(str(config.source), orientation=config.orientation).images if config.conditions else images
        self._pairs = clear_pairs(images, among)
        if lone := [each.source for each in images if each.source not in self._pairs and not is_clear_copy(each)]:
            raise InputError(
                f"the teacher needs a clear pair for each image, and {lone[0]} has none; give clear images with "
                "--weather paper-pcw-udm, or a dataset that was generated with clear copies"
            )

    def load(self, index: int, epoch: int) -> Example:
        """Both images in the same frame."""
        example, record = super().load(index, epoch), self._photos.record(index)
        clear = example.pixels
        if record.source in self._pairs:
            pixels = read_photo(self._pairs[record.source]).pixels
            clear = self.frame(pixels, record.annotations, record.source, epoch)[0].apply(pixels)
        return replace(example, pixels=np.dstack([example.pixels, clear]))


class LivePairs(WeatherExamples):
    """With weather rendered in the loader's workers."""

    def load(self, index: int, epoch: int) -> Example:
        """What the renderer gave back, and what it was given."""
        done, _ = self.weather.sample(index, epoch, fit=partial(self._framed, epoch))
        pixels = np.dstack([done.sample.pixels, done.clear.pixels])
        return Example(pixels, visible_objects(done.sample.annotations, done.states))


class DevicePairs(DeviceWeatherExamples):
    """With weather rendered on the training device."""

    def unpack(self, batch: dict[str, Any]) -> tuple[torch.Tensor, list[Target]]:
        """The batch arrives clear, so the pair costs nothing."""
        images, targets = super().unpack(batch)
        return torch.cat([images, FramedExamples.unpack(self, batch)[0]], 1), targets
