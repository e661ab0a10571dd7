"""Running a detector over images for `evaluate` and `stress`, with a journal from which a stopped run resumes."""

import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from advsynth.datasets import ImageRecord
from advsynth.datasets.paths import PathLike
from advsynth.errors import InputError
from advsynth.evaluation.predictors.base import Pixels, Prediction, Predictor
from advsynth.runs import JournalEntry, OtherRunError, OutputDirectory, batched, claim, prefetch

Loaded = TypeVar("Loaded")
# What the journal holds of one variant: a `Prediction`'s record, the variant's own notes, a ``checksum`` of its
# pixels, the ``seconds`` that the detector took, and whether that was in its ``first_batch``.
Result = dict[str, Any]


@dataclass(frozen=True, slots=True)
class ImageVariants:
    """What a detector is shown of one image.

    Attributes:
        key: A digest of all that the variants depend on. Stored results with another key are made again.
        make: From a variant's name to its pixels, and notes in plain values to store with its detections.
    """

    key: str
    make: Callable[[str], tuple[Pixels, Mapping[str, Any]]]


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
    skipped: list[dict[str, str]] = field(default_factory=list)
    reused: int = 0

    def run(
        self,
        output: OutputDirectory | None,
        on_image: Callable[[ImageRecord, Mapping[str, Result]], None],
        on_progress: Callable[[int, int], None],
    ) -> None:
        """Run whatever the journal lacks, and give `on_image` each image's results by variant, in any order."""
        total, made = len(self.images) * len(self.variants), 0

        def jobs() -> Iterator[tuple[ImageRecord, ImageVariants, dict[str, Result], str]]:
            for record, image in readable(self.images, self.load, self.skipped, max(self.predictor.batch_size, 2)):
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
            raise none_usable(self.skipped)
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


def claim_output(
    out: PathLike | None,
    default: PathLike | None,
    command: str,
    identity: Mapping[str, Any],
    inference: Inference | None,
    **options: Any,
) -> AbstractContextManager[OutputDirectory | None]:
    """`advsynth.runs.claim` with its `options`, for the journal of `inference`. With neither folder it gives None."""
    if out is None and default is None:
        return nullcontext()
    resume = inference.check_stored if inference else lambda output: None
    return claim(out, command, identity, default=default or command, resume=resume, **options)


def readable(
    images: Sequence[ImageRecord], load: Callable[[ImageRecord], Loaded], skipped: list[dict[str, str]], ahead: int = 2
) -> Iterator[tuple[ImageRecord, Loaded]]:
    """Each record with what `load` makes of it on another thread. Those that it refuses are added to `skipped`."""

    def attempt(record: ImageRecord) -> Loaded | InputError:
        try:
            return load(record)
        except InputError as error:
            return error

    for record, loaded in zip(images, prefetch(attempt, images, ahead), strict=True):
        if isinstance(loaded, InputError):
            skipped.append({"source": record.source, "reason": str(loaded).removeprefix(f"{record.source}: ")})
        else:
            yield record, loaded


def none_usable(skipped: Sequence[Mapping[str, str]]) -> InputError:
    """The error for a run that had to skip every image."""
    return InputError(f"none of the {len(skipped)} images can be used: {': '.join(skipped[0].values())}")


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
