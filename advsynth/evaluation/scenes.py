"""A photograph with its depth, ready to be put under any level of weather."""

import hashlib
import json
from dataclasses import dataclass

import numpy as np

from advsynth.datasets import ImageRecord, read_photo
from advsynth.depth import DepthProvider
from advsynth.evaluation.boxes import Labels
from advsynth.evaluation.predictors import Pixels
from advsynth.evaluation.sweeps import Level
from advsynth.recipes import sample_seed
from advsynth.rendering import render
from advsynth.scene import Camera, Depth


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
        boxes = Labels.of(self.record).boxes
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
