"""Training examples for a detector, and batches of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from advsynth.datasets import Annotation, read_photo
from advsynth.models.detector import PAD_GREY, Target
from advsynth.pipeline.keypoints import FlipMaps
from advsynth.pipeline.labels import move_annotations
from advsynth.pipeline.loading import Photos
from advsynth.recipes import sample_seed
from advsynth.training.crops import CropWindow, draw_window
from advsynth.training.detection.config import DataConfig
from advsynth.training.splits import TrainingSplits, is_target

NO_KEYPOINTS = FlipMaps(())


@dataclass(frozen=True, slots=True)
class Example:
    """An H x W x 3 RGB image, the objects to learn in it, and whatever a subclass needs to finish it."""

    pixels: NDArray[np.uint8]
    objects: list[Annotation]
    pending: Any = None


class FramedExamples:
    """The training images as they are on disk, each in a random frame."""

    def __init__(self, parts: TrainingSplits, config: DataConfig, seed: int) -> None:
        self._photos = Photos(parts.train.images, None)
        self._labels, self._config, self._seed = parts.labels, config, seed

    def __len__(self) -> int:
        return len(self._photos)

    def load(self, index: int, epoch: int) -> Example:
        """One example, which depends only on the seed, the image and the epoch."""
        record = self._photos.record(index)
        pixels = read_photo(record).pixels
        frame, objects = self.frame(pixels, record.annotations, record.source, epoch)
        return Example(frame.apply(pixels), move_annotations(objects, frame.warp, NO_KEYPOINTS))

    def frame(
        self, pixels: NDArray[np.uint8], annotations: Iterable[Annotation], source: str, epoch: int
    ) -> tuple[CropWindow, list[Annotation]]:
        """This epoch's frame of an image, and its objects to learn as bare boxes, not yet moved."""
        wanted = (each for each in annotations if each.category_id in self._labels and is_target(each))
        objects = [Annotation(each.id, each.category_id, each.bbox) for each in wanted]
        rng = np.random.default_rng(sample_seed(self._seed, source, "frame", 0, epoch))
        return draw_window(self._config, pixels.shape[1], pixels.shape[0], objects, rng), objects

    def collate(self, examples: Sequence[Example]) -> dict[str, Any]:
        """Images as B x H x W x 3, grey below and to the right; all objects in one table, which is one transfer."""
        objects = [[each for each in example.objects if min(each.bbox[2:]) >= 1] for example in examples]
        rows = [(*each.bbox, self._labels[each.category_id]) for some in objects for each in some]
        table = np.array(rows, np.float32).reshape(-1, 5)
        table[:, 2:4] += table[:, :2]
        return {
            "images": stacked([example.pixels for example in examples], PAD_GREY),
            "objects": torch.from_numpy(table),
            "counts": [len(some) for some in objects],
        }

    def unpack(self, batch: dict[str, Any]) -> tuple[torch.Tensor, list[Target]]:
        """A batch on the device as a detector takes it. The images are channels-last with no copy."""
        boxes, labels = batch["objects"][:, :4].contiguous(), batch["objects"][:, 4].long()
        pairs = zip(boxes.split(batch["counts"]), labels.split(batch["counts"]), strict=True)
        return batch["images"].permute(0, 3, 1, 2) / 255, [Target(boxes=some, labels=own) for some, own in pairs]


def stacked(arrays: Sequence[NDArray[Any]], fill: float) -> torch.Tensor:
    """Arrays of different heights and widths as one tensor, each in its top left corner."""
    shape = np.max([array.shape for array in arrays], axis=0)
    batch = np.full((len(arrays), *shape), fill, arrays[0].dtype)
    for place, array in zip(batch, arrays, strict=True):
        place[: array.shape[0], : array.shape[1]] = array
    return torch.from_numpy(batch)
