"""Scoring a detector while it trains: each condition apart, on the same images every time."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from advsynth.datasets import Dataset, ImageRecord, read_photo
from advsynth.errors import InputError
from advsynth.evaluation.classes import ClassMatcher
from advsynth.evaluation.metrics import GroupMetrics, score
from advsynth.evaluation.predictors import Prediction
from advsynth.evaluation.running import ahead, batched
from advsynth.models.detector import Detector
from advsynth.training.task import OVERALL, MetricsByGroup, RunContext

if TYPE_CHECKING:
    from advsynth.augment import WeatherDataset

_View = tuple[int, str | None]


class Validation:
    """The validation images as they are and, given `weather` over the same images, in each of its conditions.

    Labels of the detector's classes are all scored, so an object that the weather erased counts as a miss.

    Attributes:
        skipped: Why each unusable image was left out.
    """

    def __init__(self, dataset: Dataset, class_names: list[str], weather: "WeatherDataset | None") -> None:
        self.dataset, self._weather = dataset, weather
        try:
            shared = ClassMatcher(dataset.class_names, dataset.images, class_names).to_record()["matched"].values()
            self._matcher = ClassMatcher(dataset.class_names, dataset.images, class_names, only=shared)
        except InputError as error:
            raise InputError(
                f"no validation image of {dataset.root} has a label of the classes being trained"
            ) from error
        conditions = weather.recipe.conditions if weather else {}
        self._conditions = [None, *(name for name, own in conditions.items() if own.effects or own.before or own.after)]
        self.skipped: list[str] = []

    def run(self, detector: Detector, batch_size: int, context: RunContext) -> MetricsByGroup:
        """The metrics over all images and, if there are several conditions, in each."""
        records, found = [], []
        for batch in batched(self._loaded(batch_size, context), batch_size):
            for (record, _), seen in zip(batch, detector.detect([pixels for _, pixels in batch]), strict=True):
                names = [detector.class_names[label] for label in seen.labels.tolist()]
                records.append(record)
                found.append(self._matcher.convert(Prediction.from_corners(seen.boxes, seen.scores, names)))
        if not records:
            raise InputError(f"no validation image can be used; the last: {self.skipped[-1]}")
        scores = score(records, found, self._matcher.scored)
        conditions = scores.by_condition if len(scores.by_condition) > 1 else {}
        rows = {OVERALL: scores.overall} | {name: row for name, row in conditions.items() if name != OVERALL}
        return {name: _metrics(row) for name, row in rows.items()}

    def _loaded(self, batch_size: int, context: RunContext) -> Iterator[tuple[ImageRecord, NDArray[np.uint8]]]:
        views = [(index, condition) for condition in self._conditions for index in range(len(self.dataset.images))]
        for done, loaded in enumerate(ahead(self._load, views, max(2, batch_size)), 1):
            context.on_progress("validating", done, len(views))
            if not isinstance(loaded, str):
                yield loaded
            elif loaded not in self.skipped:
                self.skipped.append(loaded)
                context.on_message(f"warning: not validated on {loaded}")

    def _load(self, view: _View) -> tuple[ImageRecord, NDArray[np.uint8]] | str:
        """An image with its labels, or why it cannot be had."""
        index, condition = view
        record = self.dataset.images[index]
        try:
            if self._weather is None or condition is None:
                return record, read_photo(record).pixels
            sample = self._weather.sample(index, 0, condition)[0].sample
        except InputError as error:
            return str(error)
        width, height = sample.size
        made = {"advsynth": {"condition": condition, "source": record.source}}
        return replace(record, width=width, height=height, annotations=sample.annotations, extra=made), sample.pixels


def _metrics(row: GroupMetrics) -> dict[str, float]:
    return {
        "precision": row.precision,
        "recall": row.recall,
        "map50": row.map50,
        "map50_95": row.map50_95,
        "weighted_map50": row.weighted.map50,
        "weighted_map50_95": row.weighted.map50_95,
    }
