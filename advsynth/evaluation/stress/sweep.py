"""Running a detector on every photograph at every level, and keeping the results so that a sweep can resume."""

import hashlib
import json
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from advsynth.datasets import ImageRecord, read_photo
from advsynth.depth import DepthProvider
from advsynth.errors import OutputError
from advsynth.evaluation.boxes import GroundTruth, ImageDetections
from advsynth.evaluation.classes import ClassMatcher
from advsynth.evaluation.coco_results import read_json
from advsynth.evaluation.folders import FORMAT_VERSION, check_version
from advsynth.evaluation.predictors.base import Pixels, Prediction, Predictor
from advsynth.evaluation.running import ahead, batched, readable
from advsynth.evaluation.stress.levels import Level
from advsynth.files import write_whole
from advsynth.progress import OnProgress
from advsynth.recipes import sample_seed
from advsynth.scene import Camera, Depth

REPORT_FILE, PAGE_FILE = "stress.json", "stress.html"

_WAYS_OUT = "choose another --out, or replace it with --overwrite"

# One photograph at one level, as it is stored: a `Prediction`'s record, ``visible``, and a checksum of the ``pixels``.
Trial = dict[str, Any]


@dataclass(frozen=True, slots=True, eq=False)
class Scene:
    """One photograph of a sweep.

    Attributes:
        seed: The same at every level, so that only the strength of the weather differs between them.
        digest: Of all that its renderings depend on, but for the level.
    """

    record: ImageRecord
    pixels: Pixels
    depth: Depth
    camera: Camera
    seed: int
    plain: bool
    digest: str

    def under(self, level: Level | None) -> tuple[Pixels, list[bool]]:
        """The image at this level, or clear for None, and whether each label is still visible."""
        from advsynth.rendering import render

        boxes = GroundTruth.of(self.record).boxes
        if level is None:
            return self.pixels, [True] * len(boxes)
        out = render(
            self.pixels, level.effects(self.plain), self.depth, camera=self.camera, seed=self.seed, boxes=boxes
        )
        return out.image, [bool(state.visible) for state in out.measure(boxes)]


@dataclass(frozen=True, slots=True)
class Stage:
    """What the scenes of one sweep share."""

    provider: DepthProvider
    seed: int
    plain: bool

    def load(self, record: ImageRecord) -> Scene:
        """Read the photograph and its depth. Raises `InputError` if either is unusable."""
        photo = read_photo(record)
        depth, camera = self.provider.get(record, photo)
        seed = sample_seed(self.seed, record.source, "stress", 0)
        inputs = [photo.sha256, photo.orientation, record.boxes.tolist(), camera.to_record(), seed, self.plain]
        digest = hashlib.sha256(json.dumps(inputs).encode())
        digest.update(np.ascontiguousarray(depth.inverse).data)
        return Scene(record, photo.pixels, depth, camera, seed, self.plain, digest.hexdigest()[:32])


@dataclass(slots=True)
class Trials:
    """What was found at each level (None is clear), one entry for each of `images`.

    Attributes:
        scale_sources: Photographs by where their metres came from.
        reused: How many results came from an earlier run.
    """

    images: list[ImageRecord] = field(default_factory=list)
    found: dict[Level | None, list[ImageDetections]] = field(default_factory=dict)
    visible: dict[Level | None, list[list[bool]]] = field(default_factory=dict)
    scale_sources: Counter[str] = field(default_factory=Counter)
    skipped: list[dict[str, str]] = field(default_factory=list)
    reused: int = 0


class Journal:
    """Stored trials, one file a photograph. With no folder it stores nothing.

    Args:
        identity: What all of them share. A folder that holds the trials of anything else is refused.
        overwrite: Discard what the folder holds, and its report, once there is a first trial to take their place.
    """

    def __init__(self, folder: Path | None, identity: Mapping[str, Any], overwrite: bool = False) -> None:
        self._folder, self._begun = folder, False
        if folder is None:
            return
        self.out, self._header = folder.parents[1], folder / "sweep.json"
        self._identity = ours = json.loads(json.dumps({"format_version": FORMAT_VERSION, **identity}))
        self._begun = not overwrite and any(folder.glob("trials/*.json"))
        if self._begun:
            theirs = read_json(self._header)
            check_version(theirs, self.out)
            if changed := [name for name in ours if ours[name] != theirs.get(name)]:
                raise OutputError(f"{self.out} holds a sweep with another {' and '.join(changed)}; {_WAYS_OUT}")

    def read(self, scene: Scene) -> dict[str, Trial]:
        """The scene's trials by level. There are none if its pixels, labels or depth have changed since."""
        if self._folder is None or not self._begun:
            return {}
        try:
            stored = json.loads(_file(self._folder, scene).read_bytes())
        except (FileNotFoundError, ValueError):  # A file that a power cut left empty is simply done again.
            return {}
        return stored["trials"] if stored["scene"] == scene.digest else {}

    def write(self, scene: Scene, trials: Mapping[str, Trial]) -> None:
        """Store all the scene's trials."""
        if self._folder is None:
            return
        if not self._begun:
            for path in (*self._folder.glob("trials/*.json"), self.out / REPORT_FILE, self.out / PAGE_FILE):
                path.unlink(missing_ok=True)
            write_whole(self._header, json.dumps(self._identity, indent=2))
            self._begun = True
        write_whole(_file(self._folder, scene), json.dumps({"scene": scene.digest, "trials": trials}))


def run_trials(
    images: Sequence[ImageRecord],
    stage: Stage,
    levels: Sequence[Level],
    predictor: Predictor,
    matcher: ClassMatcher,
    journal: Journal,
    on_progress: OnProgress,
) -> Trials:
    """Run whatever the journal lacks. Only a few images are in memory at any time."""
    steps: list[Level | None] = [None, *levels]
    result = Trials(found={level: [] for level in steps}, visible={level: [] for level in steps})
    total, done, confirmed = len(images) * len(steps), 0, False
    on_progress("sweeping", 0, total)
    for record, scene in readable(images, stage.load, result.skipped, depth=2):
        trials = journal.read(scene)
        stored = [level for level in steps if _key(level) in trials]
        if stored and not confirmed:
            confirmed = _confirm(scene, stored, trials, predictor, journal)
        done += len(stored)
        for level, trial in _run(scene, [level for level in steps if level not in stored], predictor):
            trials[_key(level)] = trial
            done += 1
            on_progress("sweeping", done, total)
        if len(stored) < len(steps):
            journal.write(scene, trials)
        result.images.append(record)
        result.scale_sources[scene.depth.scale_source] += 1
        result.reused += len(stored)
        for level in steps:
            result.found[level].append(matcher.convert(Prediction.from_record(trials[_key(level)])))
            result.visible[level].append(trials[_key(level)]["visible"])
        on_progress("sweeping", done, total)
    on_progress("sweeping", total, total)
    return result


def _run(scene: Scene, levels: Sequence[Level | None], predictor: Predictor) -> Iterator[tuple[Level | None, Trial]]:
    rendered = zip(levels, ahead(scene.under, levels, predictor.batch_size), strict=True)
    for batch in batched(rendered, predictor.batch_size):
        found = predictor.predict([pixels for _, (pixels, _) in batch])
        for (level, (pixels, visible)), some in zip(batch, found, strict=True):
            short = Prediction(some.boxes.round(3), some.scores.round(8), some.labels)
            yield level, short.to_record() | {"visible": visible, "pixels": _checksum(pixels)}


def _confirm(
    scene: Scene, levels: Sequence[Level | None], trials: Mapping[str, Trial], predictor: Predictor, journal: Journal
) -> bool:
    """Check one photograph's stored trials against what no name or hash shows: the renderer, and a function's weights.

    Returns whether that settles it, which it does not for a function that found nothing here.
    """
    for level in levels:
        pixels, then = scene.under(level)[0], trials[_key(level)]
        if _checksum(pixels) != then["pixels"]:
            raise OutputError(f"{journal.out} holds a sweep whose weather was rendered differently; {_WAYS_OUT}")
        if predictor.opaque and not _alike(predictor.predict([pixels])[0], Prediction.from_record(then)):
            raise OutputError(f"{journal.out} holds a sweep in which the model found other things; {_WAYS_OUT}")
    return not predictor.opaque or any(trials[_key(level)]["scores"] for level in levels)


def _alike(now: Prediction, then: Prediction) -> bool:
    """Equal but for rounding, which may also swap detections that are nearly as sure as each other."""
    return (
        Counter(now.labels) == Counter(then.labels)
        and np.allclose(np.sort(now.scores), np.sort(then.scores), atol=1e-3)
        and np.allclose(np.sort(now.boxes, axis=0), np.sort(then.boxes, axis=0), atol=0.1)
    )


def _file(folder: Path, scene: Scene) -> Path:
    return folder / "trials" / f"{hashlib.sha256(ascii(scene.record.source).encode()).hexdigest()[:32]}.json"


def _key(level: Level | None) -> str:
    return level.key if level else "clear"


def _checksum(pixels: Pixels) -> int:
    return zlib.crc32(np.ascontiguousarray(pixels).data)
