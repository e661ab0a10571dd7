"""Pairs to learn from and to be scored on: read from a dataset, or rendered as they are needed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from advsynth.augment import WeatherDataset
from advsynth.datasets import Dataset, ImageRecord, read_photo
from advsynth.datasets.provenance import additions, clear_pairs, condition_of
from advsynth.errors import InputError
from advsynth.pipeline.sample import Sample
from advsynth.pipeline.stages import Stages
from advsynth.recipes import Recipe, sample_seed
from advsynth.synthesis.folder import is_inside
from advsynth.training.crops import CropWindow, draw_window
from advsynth.training.detection.config import DataConfig
from advsynth.training.detection.examples import NO_KEYPOINTS

# ``image`` and ``clear``, H x W x 3 uint8. With layers also ``transmission``, H x W x 1 float32, and ``airlight``,
# H x W x 3 uint8; ``clear`` is then the scene as it was lit under the veil, which is what the law gives back.
Pair = dict[str, NDArray[Any]]


def check_alignment(recipe: Recipe) -> None:
    """Refuse a recipe whose images would not lie on their clear pairs."""
    if any(steps.moves_pixels for steps in Stages(recipe).after.values() if steps):
        raise InputError("a step after the weather moves pixels, so images would not fit their clear pairs")


class Pairs:
    """Training examples in random frames, and the whole images for validation.

    Attributes:
        blends: The spaces in which their veils were mixed, if they have layers.
    """

    blends: set[str]

    def __init__(self, config: DataConfig, seed: int, layers: bool) -> None:
        self._config, self._seed, self._layers = config, seed, layers

    def __len__(self) -> int:
        raise NotImplementedError

    def load(self, index: int, epoch: int) -> Pair:
        """One example, which depends only on the seed, the image and the epoch."""
        raise NotImplementedError

    def views(self) -> Iterator[tuple[int, str]]:
        """The index and the condition of each image to score."""
        raise NotImplementedError

    def whole(self, index: int, condition: str) -> Pair:
        """An image to score, the same every time, and its clear image."""
        raise NotImplementedError

    def collate(self, examples: Sequence[Pair]) -> dict[str, Any]:
        """B x H x W x C, cut to the size that all have: padding would be learned as scenery."""
        height, width = np.min([example["image"].shape[:2] for example in examples], axis=0)
        return {
            key: torch.from_numpy(np.stack([each[key][:height, :width] for each in examples])) for key in examples[0]
        }

    def _frame(self, pixels: NDArray[np.uint8], source: str, epoch: int) -> CropWindow:
        rng = np.random.default_rng(sample_seed(self._seed, source, "frame", 0, epoch))
        return draw_window(self._config, pixels.shape[1], pixels.shape[0], (), rng)


class WrittenPairs(Pairs):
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
        super().__init__(config, seed, layers)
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
        """Every file of the pair in the same frame."""
        record = self.images[index]
        if self._layers:
            files = {"clear": "relit", "airlight": "airlight_map", "transmission": "transmission"}
            pair = {"image": read_photo(record).pixels} | {
                key: self._layer(record, name) for key, name in files.items()
            }
        else:
            pair = self.whole(index, "")
        frame = self._frame(pair["image"], record.source, epoch)
        return {key: np.atleast_3d(frame.apply(values)) for key, values in pair.items()}

    def views(self) -> Iterator[tuple[int, str]]:
        """Each image in the condition that it has."""
        return enumerate(map(condition_of, self.images))

    def whole(self, index: int, condition: str) -> Pair:
        """At the size of the files."""
        record = self.images[index]
        return {"image": read_photo(record).pixels, "clear": read_photo(self._clear[record.source]).pixels}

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


class LivePairs(Pairs):
    """Clear images, with weather that is drawn anew each time that one is learned from."""

    def __init__(self, weather: WeatherDataset, config: DataConfig, seed: int, layers: bool) -> None:
        super().__init__(config, seed, layers)
        check_alignment(weather.recipe)
        self._weather, self.blends = weather, {weather.recipe.blend}

    def __len__(self) -> int:
        return len(self._weather)

    def load(self, index: int, epoch: int) -> Pair:
        """Weather is rendered after framing, so on no pixel that is thrown away."""

        def framed(sample: Sample) -> Sample:
            frame = self._frame(sample.pixels, sample.source, epoch)
            return sample.moved(frame.apply(sample.pixels), frame.warp, NO_KEYPOINTS)

        done, _ = self._weather.sample(index, epoch, fit=lambda sample: framed(_bare_boxes(sample)))
        if not self._layers:
            return {"image": done.sample.pixels, "clear": done.clear.pixels}
        layers = {"transmission": done.rendered.transmission[..., None], "clear": done.rendered.relit}
        airlight = np.rint(done.rendered.airlight_map.clip(0, 1) * 255).astype(np.uint8)
        return {"image": done.sample.pixels, "airlight": airlight, **layers}

    def views(self) -> Iterator[tuple[int, str]]:
        """Each image in each condition that changes it."""
        conditions = self._weather.recipe.conditions.items()
        return ((index, name) for name, own in conditions if own.effects or own.after for index in range(len(self)))

    def whole(self, index: int, condition: str) -> Pair:
        """No larger than the images that are learned from."""
        done, _ = self._weather.sample(index, 0, condition)
        return {"image": done.sample.pixels, "clear": done.clear.pixels}


def _bare_boxes(sample: Sample) -> Sample:
    """Boxes keep lying snow off objects. Masks and keypoints would only cost time, or refuse a flip."""
    return replace(sample, annotations=[replace(each, extra={}) for each in sample.annotations])
