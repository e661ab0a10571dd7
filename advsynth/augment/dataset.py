"""Weather as a torch Dataset."""

import os
import random
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from advsynth.augment.epochs import Epochs
from advsynth.augment.targets import Target, Transform, collate, image_tensor, instance_arrays, transformed
from advsynth.augment.workers import limit_threads_in_worker, worker_info
from advsynth.checks import number
from advsynth.datasets import Dataset, ImageRecord, problem_report, read_dataset
from advsynth.datasets.yolo import class_index
from advsynth.depth import DepthProvider, DepthSettings
from advsynth.errors import InputError
from advsynth.pipeline.loading import Photos, select_split
from advsynth.pipeline.sample import MAX_SIDE_PX, Sample, Weathered, weather_sample
from advsynth.pipeline.stages import Stages
from advsynth.recipes import Draw, RecipeLike, draw, load_recipe, refuse_stylizers, sample_seed
from advsynth.recipes.schema import CLEAR
from advsynth.recipes.values import weighted_index
from advsynth.rendering import warm_up


class WeatherDataset(torch.utils.data.Dataset[tuple[Tensor, Target]]):
    """Any dataset that advsynth reads, with weather drawn afresh for each image and epoch.

    An item is an RGB image of 3 x H x W and a target as torchvision's detectors take it. It depends on the seed, the
    photograph and the epoch, and never on the workers, the rank or the order. Until `set_epoch` is called, each
    pass of a DataLoader is the next epoch, and each rank has epochs of its own.

    Args:
        src: A dataset's folder or annotation file, a folder of images, or a dataset already read.
        preset: A preset's name, a recipe file or a recipe. Conditions are chosen by their shares.
        split: A split's name or ``all``. By default the only one, or else ``train``.
        depth: As ``--depth``, or settings, or a provider. A model runs here and now, on what the cache lacks.
        p: The chance that an image gets weather.
        augment: Albumentations transforms, or a recipe's steps, to run before the weather.
        max_side: Shrink larger images to this many pixels before the weather.
        size: Height and width that every image is scaled to fit and padded to, on the right and below.
        transform: Called last, as ``image, target = transform(image, target)``. It may be of `transforms.v2`.
        dtype: Of the images: floats are in 0..1, and uint8 is a quarter of the traffic.
        first_label: The first class's label. torchvision keeps 0 for the background.
        crowds: Keep crowd boxes, which a detector that ignores ``iscrowd`` would learn as single objects.
        masks, keypoints: Add these to the target.
        clear: Add ``clear``, the same image without weather.
        layers: Add ``transmission``, ``particles``, ``airlight`` and ``depth`` (inverse metres).
        render: If false, give the clear image with ``depth``, ``camera`` and ``seed``, for `BatchWeather`.

    Attributes:
        labels: The label of each category id.
        class_names: The name of each label.
        conditions: The names that a target's ``condition`` indexes.
    """

    collate = staticmethod(collate)

    def __init__(
        self,
        src: str | os.PathLike[str] | Dataset,
        preset: RecipeLike = "mixed",
        *,
        seed: int = 0,
        split: str | None = None,
        depth: str | os.PathLike[str] | DepthSettings | DepthProvider = "auto",
        p: float = 1.0,
        augment: Any = (),
        max_side: int | None = None,
        size: int | tuple[int, int] | None = None,
        transform: Transform | None = None,
        dtype: torch.dtype = torch.float32,
        first_label: int = 1,
        crowds: bool = False,
        masks: bool = False,
        keypoints: bool = False,
        clear: bool = False,
        layers: bool = False,
        render: bool = True,
    ) -> None:
        self.recipe, self.seed, self.p = refuse_stylizers(load_recipe(preset)), seed, number("p", p, 0, 1)
        if dtype != torch.uint8 and not getattr(dtype, "is_floating_point", False):
            raise InputError(f"dtype must be torch.uint8 or a floating-point type, not {dtype}")
        self._fit = _fitter(max_side, size)
        self._transform, self._dtype, self._render = transform, dtype, render
        self._crowds, self._masks, self._clear, self._layers = crowds, masks, clear, layers

        whole = src if isinstance(src, Dataset) else _read(src)
        dataset = select_split(whole, split)
        self.labels = {category: index + first_label for category, index in class_index(whole).items()}
        self.class_names = {label: whole.class_names[category] for category, label in self.labels.items()}
        self.conditions = list(dict.fromkeys([*self.recipe.output_conditions, CLEAR]))
        self._keypoints = _keypoint_count(whole) if keypoints else 0
        self._stages = Stages(
            self.recipe, whole.categories, augment if isinstance(augment, list | tuple) else [augment]
        )
        self._check_stages()

        needs_depth = layers or not render or any(each.effects for each in self.recipe.conditions.values())
        self._photos = Photos(dataset.images, _prepared(dataset, depth) if needs_depth else None)
        self._epochs = Epochs(len(self))
        warm_up()

    def __len__(self) -> int:
        return len(self._photos)

    def __getitem__(self, index: int) -> tuple[Tensor, Target]:
        done, drawn = self.sample(index, self._epochs.take(index))
        sample = done.sample
        kept = [k for k, each in enumerate(sample.annotations) if self._crowds or not each.extra.get("iscrowd")]
        arrays = instance_arrays(sample, kept, self.labels, masks=self._masks, keypoints=self._keypoints)
        arrays |= {"image_id": np.array(index % len(self)), "seed": np.array(drawn.seed)}
        if self._render:
            arrays["condition"] = np.array(self.conditions.index(drawn.condition))
            arrays["visible"] = np.array([done.states[k].visible for k in kept], bool)
            arrays["contrast"] = np.array([done.states[k].contrast for k in kept], np.float32)
        if self._layers:
            arrays["transmission"], arrays["particles"] = done.rendered.transmission, done.rendered.particles
            arrays["airlight"] = np.array(done.rendered.airlight or (0, 0, 0), np.float32)
        if self._layers or not self._render:
            arrays["depth"] = done.clear.inverse_depth
        target = Target((key, torch.from_numpy(values)) for key, values in arrays.items())
        if self._clear:
            target["clear"] = image_tensor(done.clear.pixels, self._dtype)
        if not self._render:
            target["camera"] = sample.camera
        image = image_tensor(sample.pixels, self._dtype)
        return transformed(image, target, self._transform) if self._transform else (image, target)

    def set_epoch(self, epoch: int) -> None:
        """Fix the epoch, here and in every worker, persistent ones included. Call it before each pass."""
        self._epochs.fix(int(number("epoch", epoch, 0)))

    def record(self, index: int) -> ImageRecord:
        """The photograph and labels that an item is made from."""
        return self._photos.record(index)

    def sample(
        self, index: int, epoch: int, condition: str | None = None, *, fit: Callable[[Sample], Sample] | None = None
    ) -> tuple[Weathered, Draw]:
        """An item as arrays and annotations, and its draw, in any epoch.

        `condition` overrides the choice by share. `fit` runs just before the weather, in place of the resizing.
        """
        limit_threads_in_worker()
        index = range(len(self))[index]
        sample, partners = self._photos.load(index), partial(self._photos.partner, index)
        # Epoch 0 has the seeds that `advsynth generate` uses.
        seed_of = partial(sample_seed, self.seed, sample.source, variant=0, epoch=epoch)
        uniform = random.Random(seed_of("loader")).random
        shares = [1.0, *(copy.share for copy in self.recipe.augment.copies.values())]
        if copy := ["", *self._stages.copies][weighted_index(shares, uniform())]:
            seed_of = partial(sample_seed, self.seed, f"{sample.source}\0{copy}", variant=0, epoch=epoch)
            sample = self._stages.copies[copy](sample, seed_of(""), partners)
        if condition is None and uniform() < self.p:
            shares = [each.share for each in self.recipe.conditions.values()]
            condition = list(self.recipe.conditions)[weighted_index(shares, uniform())]
        drawn = draw(self.recipe, seed_of(condition), condition) if condition else Draw(CLEAR, (), seed_of(CLEAR))
        before, after = self._stages.before[condition], self._stages.after[condition]
        wanted = drawn if self._render else replace(drawn, effects=())
        done = weather_sample(
            sample, wanted, before=before, after=after, blend=self.recipe.blend, partners=partners, fit=fit or self._fit
        )
        return done, drawn

    def _check_stages(self) -> None:
        after = list(filter(None, self._stages.after.values()))
        if after and not self._render:
            raise InputError("render=False cannot run the steps that this recipe has after its weather")
        if (self._clear or self._layers) and any(each.moves_pixels for each in after):
            raise InputError("clear and layers would not fit the image: a step after the weather moves pixels")


def _read(src: str | os.PathLike[str]) -> Dataset:
    dataset = read_dataset(src)
    if lost := [problem for problem in dataset.problems if problem.lost]:
        warnings.warn(f"left out of {src}: {'; '.join(map(str.strip, problem_report(lost)))}", stacklevel=3)
    return dataset


def _prepared(dataset: Dataset, depth: str | os.PathLike[str] | DepthSettings | DepthProvider) -> DepthProvider:
    if not isinstance(depth, str | os.PathLike | DepthSettings | DepthProvider):
        raise InputError(
            f"depth is a source's name or folder, not a {type(depth).__name__}. No model runs in a loader worker: "
            "name it, so that its depth is cached first, or use batch rendering on the GPU (BatchWeather)"
        )
    if not isinstance(depth, DepthProvider):
        depth = DepthProvider(dataset, depth if isinstance(depth, DepthSettings) else DepthSettings(os.fspath(depth)))
    # In a worker, a miss is an error that says to cache the depth first.
    if not worker_info():
        depth.prepare(dataset.images)
    return depth


def _keypoint_count(dataset: Dataset) -> int:
    lengths = (len(each.extra.get("keypoints") or ()) for record in dataset.images for each in record.annotations)
    if not (count := max(lengths, default=0) // 3):
        raise InputError(f"keypoints=True, but {dataset.root} has no keypoints")
    return count


def _fitter(max_side: int | None, size: int | tuple[int, int] | None) -> Callable[[Sample], Sample] | None:
    if max_side is not None and size is not None:
        raise InputError("give max_side or size, not both")
    if size is not None:
        sides = list(size) if isinstance(size, list | tuple) else [size, size]
        if len(sides) != 2:
            raise InputError(f"size must be one number, or a height and a width, not {size!r}")
        height, width = (int(number("size", side, 1, MAX_SIDE_PX)) for side in sides)
        return partial(_padded_to, (width, height))
    return None if max_side is None else partial(_shrunk_to, number("max_side", max_side, 1))


def _padded_to(canvas: tuple[int, int], sample: Sample) -> Sample:
    return sample.resized(_scaled(sample, min(canvas[0] / sample.size[0], canvas[1] / sample.size[1])), canvas)


def _shrunk_to(side: float, sample: Sample) -> Sample:
    return sample.resized(_scaled(sample, min(side / max(sample.size), 1)))


def _scaled(sample: Sample, scale: float) -> tuple[int, int]:
    return max(round(sample.size[0] * scale), 1), max(round(sample.size[1] * scale), 1)
