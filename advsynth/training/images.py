"""The images of one split on their way through the pipeline: cropped to be learned from, or whole to be scored."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

from advsynth.datasets import Annotation, Dataset
from advsynth.depth import DepthProvider, DepthSettings
from advsynth.errors import InputError
from advsynth.models.detector import fitted_shape
from advsynth.pipeline import ImageSet, Pipeline, Sample, WeatheredSample
from advsynth.pipeline.keypoints import FlipMaps
from advsynth.pipeline.labels import move_annotations
from advsynth.recipes import CLEAR, Augment, Recipe, load_recipe, refuse_stylizers
from advsynth.rendering import warm_up
from advsynth.training.config import DataConfig, WeatherConfig
from advsynth.training.crops import CropWindow, draw_window
from advsynth.training.splits import TARGET_FIELDS, is_target
from advsynth.training.task import RunContext

_NO_KEYPOINTS = FlipMaps(())


class SplitImages(ImageSet):
    """A split with its live weather, if it has any. A depth model runs here and now, on what the cache lacks.

    Args:
        labels: The label index of each category whose objects are learned.
        validation: Use seed 0 and not the recipe's `augment`, so that every run is scored on the same pixels.
    """

    def __init__(
        self,
        dataset: Dataset,
        recipe: Recipe | None,
        data: DataConfig,
        weather: WeatherConfig,
        context: RunContext,
        *,
        labels: Mapping[int, int] | None = None,
        validation: bool = False,
    ) -> None:
        recipe = refuse_stylizers(recipe or load_recipe({"conditions": {CLEAR: {}}}))
        seed, recipe = (0, without_augment(recipe)) if validation else (context.seed, recipe)
        self.pipeline = Pipeline(recipe, dataset.categories, seed=seed)
        self.labels, self._data, self._probability = labels or {}, data, weather.share
        provider = None
        if self.pipeline.needs_depth:
            provider = DepthProvider(dataset, DepthSettings(**weather.depth, device=str(context.device)))
            provider.prepare(dataset.images, context.on_progress)
            warm_up()
        super().__init__(dataset.images, provider)

    def cropped(self, index: int, epoch: int, *, weather: bool = True) -> WeatheredSample:
        """A training sample. Weather is rendered after the zoom, crop and flip, so on no pixel that is thrown away."""
        fit = partial(self._crop, epoch=epoch)
        return self.pipeline.item(self, index, epoch, p=self._probability, fit=fit, weather=weather)

    def whole(self, index: int, condition: str) -> WeatheredSample:
        """A validation sample: the same every time, and no larger than the images that are learned from."""
        return self.pipeline.item(self, index, 0, condition, fit=partial(shrunk, long_side=self._data.long_side))

    def window(self, sample: Sample, epoch: int) -> CropWindow:
        """The part of a sample that is learned from in an epoch."""
        objects = self.targets(sample.annotations)
        return draw_window(self._data, sample.size, objects, self.pipeline.seed, sample.source, epoch)

    def targets(self, annotations: Iterable[Annotation]) -> list[Annotation]:
        """Those that a detector learns to find."""
        return [each for each in annotations if each.category_id in self.labels and is_target(each)]

    def check_alignment(self) -> None:
        """Refuse a recipe whose images would not lie on their clear pairs."""
        if self.pipeline.moves_after_weather:
            raise InputError("a step after the weather moves pixels, so images would not fit their clear pairs")

    def _crop(self, sample: Sample, epoch: int) -> Sample:
        """Every box goes along, since boxes keep lying snow off objects. Keypoints do not: they could refuse a flip."""
        window = self.window(sample, epoch)
        numbered = [replace(each, id=at) for at, each in enumerate(sample.annotations)]
        if not self.pipeline.needs_depth:  # It is all sky, and one pixel of that is quicker to resample.
            sample = replace(sample, depth=replace(sample.depth, inverse=sample.depth.inverse[:1, :1]))
        elif window.is_whole:  # Resampled depth would give other pixels than `generate` does.
            return replace(sample, annotations=numbered)
        boxes = [_with_only(each, TARGET_FIELDS) for each in numbered]
        moved = replace(sample, annotations=boxes).moved(window.apply(sample.pixels), window.warp, _NO_KEYPOINTS)
        if not self.pipeline.needs_depth:
            return moved
        # Visibility is measured on masks. They move apart, so that the boxes are the same with and without weather.
        masked = [_with_only(each, ["segmentation"]) for each in self.targets(numbered) if "segmentation" in each.extra]
        masks = {each.id: each.extra for each in move_annotations(masked, window.warp, _NO_KEYPOINTS)}
        return replace(moved, annotations=[replace(a, extra=a.extra | masks.get(a.id, {})) for a in moved.annotations])


def shrunk(sample: Sample, long_side: int | None) -> Sample:
    """The sample with no side longer than `long_side`."""
    width, height = sample.size
    return sample.resized(fitted_shape(height, width, long_side and min(long_side, max(width, height)))[::-1])


def without_augment(recipe: Recipe) -> Recipe:
    """The recipe without the steps and the copies that all its conditions have."""
    return recipe.model_copy(update={"augment": Augment()})


def _with_only(annotation: Annotation, fields: Iterable[str]) -> Annotation:
    return replace(annotation, extra={key: annotation.extra[key] for key in fields if key in annotation.extra})
