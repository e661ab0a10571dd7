"""Running a detector over images for `evaluate` and `stress`, with a journal from which a stopped run resumes."""

import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from advsynth.datasets import ImageRecord
from advsynth.errors import InputError
from advsynth.evaluation.predictors.base import Pixels, Prediction, Predictor
from advsynth.runs import JournalEntry, OtherRunError, OutputDirectory, batched, prefetch

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")
# What the journal holds of one variant: a `Prediction`'s record, the variant's own notes, a ``checksum`` of its
# pixels, the ``seconds`` that the detector took, and whether that was in its ``first_batch``.
Result = dict[str, Any]
OnImage = Callable[[ImageRecord, Mapping[str, Result]], None]


@dataclass(frozen=True, slots=True)
class ImageVariants:
    """What a detector is shown of one image.

    Attributes:
        key: A digest of all that the variants depend on. Stored results with another key are made again.
        make: From a variant's name to its pixels, and notes in plain values to store with its detections.
    """

    key: str
    make: Callable[[str], tuple[Pixels, Mapping[str, Any]]]


class Skipped(list[dict[str, str]]):
    """The images that a run could not use, as reports list them."""

    def add(self, record: ImageRecord, error: InputError) -> None:
        self.append({"source": record.source, "reason": str(error).removeprefix(f"{record.source}: ")})

    def error(self) -> InputError:
        """For a run that had to skip every image."""
        return InputError(f"none of the {len(self)} images can be used: {': '.join(self[0].values())}")


@dataclass(slots=True)
class Inference:
    """One detector on every variant of every image. Only a few images are in memory at any time.

    Attributes:
        load: Reads an image, on another thread. If it raises `InputError`, the image goes to `skipped`.
        prepare: Does the slow work that `load` needs for some images, such as estimating their depth.
        rounded: Round the detections, which halves the journal.
        reused: How many results came from an earlier run.
    """

    predictor: Predictor
    images: Sequence[ImageRecord]
    load: Callable[[ImageRecord], ImageVariants]
    variants: Sequence[str]
    prepare: Callable[[Sequence[ImageRecord]], None] = lambda images: None
    rounded: bool = False
    skipped: Skipped = field(default_factory=Skipped)
    reused: int = 0

    def run(self, output: OutputDirectory | None, on_image: OnImage, on_progress: Callable[[int, int], None]) -> None:
        """Run whatever the journal lacks, and give `on_image` each image's results by variant, in any order."""
        total, made = len(self.images) * len(self.variants), 0

        def jobs() -> Iterator[tuple[ImageRecord, ImageVariants, dict[str, Result], str]]:
            for record, image in readable(self.images, self.load, self.skipped.add, self.predictor.batch_size):
                results = _stored(output, record, image)
                missing = [name for name in self.variants if name not in results]
                self.reused += len(self.variants) - len(missing)
                if not missing:
                    on_image(record, results)
                on_progress(made + self.reused, total)
                yield from ((record, image, results, name) for name in missing)

        self.prepare(self.images)
        on_progress(0, total)
        ready = prefetch(lambda job: (*job, *job[1].make(job[3])), jobs(), self.predictor.batch_size)
        for batch in batched(ready, self.predictor.batch_size):
            start = time.perf_counter()
            predictions = self.predictor.predict([pixels for *_, pixels, _ in batch])
            timing = {"seconds": (time.perf_counter() - start) / len(batch), "first_batch": not made}
            for (record, image, results, name, pixels, notes), some in zip(batch, predictions, strict=True):
                kept = Prediction(some.boxes.round(3), some.scores.round(8), some.labels) if self.rounded else some
                results[name] = {**kept.to_record(), **notes, **timing, "checksum": _checksum(pixels)}
                if all(each in results for each in self.variants):
                    if output:
                        output.done(record.source, JournalEntry(record.source, image.key, {}, {}).line(results))
                    on_image(record, results)
            made += len(batch)
            on_progress(made + self.reused, total)
        if len(self.skipped) == len(self.images):
            raise self.skipped.error()
        on_progress(total, total)

    def check_stored(self, output: OutputDirectory) -> None:
        """Raise `OtherRunError` unless a stored image gives the same pixels and, from a function, the same detections.

        No name or hash shows which weights a function loads. An image on which it found nothing does not settle that.
        """
        confirmed = False
        for record in (each for each in self.images if each.source in output.journal):
            self.prepare([record])
            try:
                image = self.load(record)
            except InputError:
                continue
            stored = {name: each for name, each in _stored(output, record, image).items() if name in self.variants}
            for name, result in stored.items():
                pixels, confirmed = image.make(name)[0], True
                if _checksum(pixels) != result["checksum"]:
                    raise OtherRunError("its images were rendered differently")
                if self.predictor.opaque and not _alike(self.predictor.predict([pixels])[0], result):
                    raise OtherRunError("the model gave other detections")
            if any(result["scores"] or not self.predictor.opaque for result in stored.values()):
                return
        if len(output.journal) and not confirmed:
            raise OtherRunError("it was made from other images")


def readable(
    items: Sequence[Item], load: Callable[[Item], Loaded], skip: Callable[[Item, InputError], None], ahead: int = 2
) -> Iterator[tuple[Item, Loaded]]:
    """Each item with what `load` makes of it on another thread. Those that it refuses go to `skip`."""

    def attempt(item: Item) -> Loaded | InputError:
        try:
            return load(item)
        except InputError as error:
            return error

    for item, loaded in zip(items, prefetch(attempt, items, max(2, ahead)), strict=True):
        if isinstance(loaded, InputError):
            skip(item, loaded)
        else:
            yield item, loaded


def _stored(output: OutputDirectory | None, record: ImageRecord, image: ImageVariants) -> dict[str, Result]:
    if output is None or record.source not in output.journal:
        return {}
    ((entry, results),) = output.journal.read([record.source])
    return dict(results) if entry.key == image.key else {}


def _alike(now: Prediction, stored: Result) -> bool:
    """Equal but for rounding, which may also swap detections of nearly equal confidence."""
    then = Prediction.from_record(stored)
    return (
        Counter(now.labels) == Counter(then.labels)
        and np.allclose(np.sort(now.scores), np.sort(then.scores), atol=1e-3)
        and np.allclose(np.sort(now.boxes, axis=0), np.sort(then.boxes, axis=0), atol=0.1)
    )


def _checksum(pixels: Pixels) -> int:
    return zlib.crc32(np.ascontiguousarray(pixels).data)
