"""Writing depth out as a folder of maps that ``--depth DIR`` reads back."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import yaml
from numpy.typing import NDArray

from advsynth.datasets import Dataset, ImageRecord, encode_image
from advsynth.datasets.paths import folded, stem_of
from advsynth.depth.arrays import capped, resize
from advsynth.depth.mapfiles import DESCRIPTION_NAME, FORMAT_VERSION, read_description, source_parts
from advsynth.depth.maps import ORIGIN_SUFFIX
from advsynth.depth.provider import DepthProvider
from advsynth.errors import OutputError
from advsynth.files import atomic, write_whole
from advsynth.scene import Camera, Depth

PREVIEWS_FOLDER = "previews"

_PREVIEW_PX = 960
_PREVIEW_RANGE_M = (2.0, 500.0)


@dataclass(frozen=True, slots=True)
class Export:
    """A folder that is ready for maps.

    Attributes:
        shared_stems: Those that several images have, whose maps keep the image's extension too.
    """

    folder: Path
    previews: bool
    shared_stems: frozenset[str]

    def write(self, record: ImageRecord, pixels: NDArray[np.uint8], depth: Depth, camera: Camera) -> None:
        """Write one map in metres, where its metres came from, and its preview if asked."""
        stem = _stem(record)
        name = "/".join(source_parts(record)) if folded(stem) in self.shared_stems else stem
        origin = depth.to_record() | {"camera": camera.to_record()}
        write_whole(self.folder / f"{name}{ORIGIN_SUFFIX}", json.dumps(origin) + "\n")
        with atomic(self.folder / f"{name}.npy") as scratch, scratch.open("wb") as file:
            np.save(file, depth.metres)
        if self.previews:
            write_whole(self.folder / PREVIEWS_FOLDER / f"{name}.jpg", encode_image(_preview(pixels, depth), "jpg", 85))


def start_export(folder: Path, dataset: Dataset, provider: DepthProvider, *, previews: bool = False) -> Export:
    """Claim `folder`, which must be new, empty, or an export of the same dataset with the same settings."""
    made_from = provider.describe() | {"dataset": dataset.root.name, "settings": provider.settings.to_record()}
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        earlier = read_description(folder).exported
        if earlier != made_from:
            holds = "depth of another dataset or other settings" if earlier else "files that advsynth did not write"
            raise OutputError(f"{folder} holds {holds}; choose another --out, or delete it")
    description = {"format_version": FORMAT_VERSION, "unit": "m", "orientation": "upright", "exported": made_from}
    write_whole(folder / DESCRIPTION_NAME, yaml.safe_dump(description, sort_keys=False, allow_unicode=True))
    stems = Counter(folded(_stem(record)) for record in dataset.images)
    return Export(folder, previews, frozenset(stem for stem, count in stems.items() if count > 1))


def _stem(record: ImageRecord) -> str:
    *folders, name = source_parts(record)
    return "/".join([*folders, stem_of(name)])


def _preview(pixels: NDArray[np.uint8], depth: Depth) -> NDArray[np.uint8]:
    """The image beside its depth, on one logarithmic scale for every image: red is near, black is sky."""
    inverse = capped(depth.inverse.astype(np.float32), _PREVIEW_PX)
    near_m, far_m = _PREVIEW_RANGE_M
    nearness = np.log(np.clip(inverse * far_m, 1, far_m / near_m)) / np.log(far_m / near_m)
    colours = cv2.applyColorMap((16 + 239 * nearness).astype(np.uint8), cv2.COLORMAP_TURBO)[..., ::-1]
    return np.hstack([resize(pixels, inverse.shape[1::-1]), colours * (inverse > 0)[..., None]])
