"""An enhancer's pairs of an adverse image and a clear one: read from a dataset, or rendered as they are needed."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from advsynth.datasets import Dataset, ImageRecord
from advsynth.datasets.provenance import additions, clear_pairs, condition_of
from advsynth.errors import InputError
from advsynth.files import is_inside
from advsynth.pipeline import load_sample
from advsynth.training.config import DataConfig
from advsynth.training.crops import draw_window
from advsynth.training.images import SplitImages
from advsynth.training.task import Examples, View

# ``image`` and ``clear``, H x W x 3 uint8. With layers also ``transmission``, H x W x 1 float32, and ``airlight``,
# H x W x 3 uint8; ``clear`` is then the scene as it was lit under the veil, which is what the law gives back.
Pair = dict[str, NDArray[Any]]

# The stored layer that each part of a pair is read from.
_LAYERS = {"clear": "relit", "airlight": "airlight_map", "transmission": "transmission"}


class ImagePairs(Examples):
    """Randomly cropped pairs to learn from, and whole ones to be scored on.

    Attributes:
        blends: The colour spaces in which their veils were mixed, if they have layers.
    """

    blends: set[str]

    def views(self) -> list[View]:
        """The index and the condition of each image to score."""
        raise NotImplementedError

    def whole(self, index: int, condition: str) -> Pair:
        """An image to score, the same every time, and its clear pair."""
        raise NotImplementedError

    def collate(self, examples: Sequence[Pair]) -> dict[str, Any]:
        """B x H x W x C, cut to the size that all have: padding would be learned as scenery."""
        height, width = np.min([example["image"].shape[:2] for example in examples], axis=0)
        return {
            key: torch.from_numpy(np.stack([each[key][:height, :width] for each in examples])) for key in examples[0]
        }


class StoredPairs(ImagePairs):
    """Those of `images` that have a clear pair, in `dataset` or among `originals`; or, with `layers`, their layers."""

    def __init__(
        self,
        dataset: Dataset,
        images: Sequence[ImageRecord],
        originals: Sequence[ImageRecord],
        config: DataConfig,
        seed: int,
        layers: bool,
    ) -> None:
        self._config, self._seed, self._layers = config, seed, layers
        self._root, self._clear = dataset.root, clear_pairs(images, dataset.images, originals)
        self.images = [record for record in images if record.source in self._clear]
        if not self.images:
            raise InputError(
                f"no image of {dataset.root} has a clear pair; render weather on clear images with --weather "
                "RECIPE, generate a dataset with clear copies, or name the clear images with --set data.clear=SRC"
            )
        if layers and not all("layers" in additions(record) for record in self.images):
            raise InputError(
                f"DCPDN learns from the transmission and the airlight, which {dataset.root} lacks; generate it with "
                "--layers, or give clear images with --weather paper-dcpdn"
            )
        self.blends = {additions(record)["layers"]["blend"] for record in self.images if layers}

    def __len__(self) -> int:
        return len(self.images)

    def load(self, index: int, epoch: int) -> Pair:
        """Every file of the pair in the same window."""
        record = self.images[index]
        if self._layers:
            pair = {key: self._layer(record, name) for key, name in _LAYERS.items()}
            pair["image"] = load_sample(record, None).pixels
        else:
            pair = self.whole(index, "")
        window = draw_window(self._config, (record.width, record.height), (), self._seed, record.source, epoch)
        return {key: np.atleast_3d(window.apply(values)) for key, values in pair.items()}

    def views(self) -> list[View]:
        """Each image in the condition that it has."""
        return list(enumerate(map(condition_of, self.images)))

    def whole(self, index: int, condition: str) -> Pair:
        """At the size of the files."""
        record = self.images[index]
        return {
            "image": load_sample(record, None).pixels,
            "clear": load_sample(self._clear[record.source], None).pixels,
        }

    def _layer(self, record: ImageRecord, name: str) -> NDArray[Any]:
        file = str(additions(record)["layers"].get(name, ""))
        path, is_map = self._root / file, name == "transmission"
        data = np.fromfile(path, np.uint8) if is_inside(file) and path.is_file() else np.zeros(0, np.uint8)
        values = cv2.imdecode(data, cv2.IMREAD_ANYDEPTH if is_map else cv2.IMREAD_COLOR) if data.size else None
        if values is None or values.shape[:2] != (record.height, record.width):
            raise InputError(f"{record.source}: its {name} layer is missing, damaged or of another size")
        return (
            values / np.float32(np.iinfo(values.dtype.name).max) if is_map else cv2.cvtColor(values, cv2.COLOR_BGR2RGB)
        )


class RenderedPairs(ImagePairs):
    """Clear images, with weather that is drawn anew each time that one is learned from."""

    def __init__(self, images: SplitImages, layers: bool) -> None:
        images.check_alignment()
        self._images, self._layers, self.blends = images, layers, {images.pipeline.recipe.blend}

    def __len__(self) -> int:
        return len(self._images)

    def load(self, index: int, epoch: int) -> Pair:
        """What the renderer gave back, and what it was given."""
        done = self._images.cropped(index, epoch)
        if not self._layers:
            return {"image": done.sample.pixels, "clear": done.clear.pixels}
        layers = {"transmission": done.rendered.transmission[..., None], "clear": done.rendered.relit}
        airlight = np.rint(done.rendered.airlight_map.clip(0, 1) * 255).astype(np.uint8)
        return {"image": done.sample.pixels, "airlight": airlight, **layers}

    def views(self) -> list[View]:
        """Each image in each condition that changes it."""
        conditions = self._images.pipeline.recipe.conditions.items()
        return [(index, name) for name, own in conditions if own.effects or own.after for index in range(len(self))]

    def whole(self, index: int, condition: str) -> Pair:
        """No larger than the images that are learned from."""
        done = self._images.whole(index, condition)
        return {"image": done.sample.pixels, "clear": done.clear.pixels}
