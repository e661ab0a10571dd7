"""Depth for each image of a dataset, from whichever source was chosen, through the cache."""

from collections.abc import Iterable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from advsynth.checks import unknown
from advsynth.datasets import Annotation, Dataset, ImageRecord, Photo
from advsynth.depth import maps
from advsynth.depth.arrays import capped, capped_shape
from advsynth.depth.cache import DepthCache, cache_folder, make_key
from advsynth.depth.inputs import DepthInputs
from advsynth.depth.model import DEFAULT_MODEL, SHORT_NAMES, DepthModel, open_model
from advsynth.depth.predictions import predict_missing
from advsynth.depth.settings import DepthSettings
from advsynth.depth.sizes import object_heights
from advsynth.errors import InputError
from advsynth.models.hub import is_hub_id
from advsynth.progress import OnProgress, quiet
from advsynth.scene import Camera, Depth

# Part of cache and resume keys. Raise it with any change to the maps that this package makes from the same input.
DEPTH_VERSION = 1

_CAMERA_FIELDS = frozenset(field.name for field in fields(Camera))
_PREDICTION_SIDE_PX = 518


class DepthProvider:
    """Gives each image its depth and camera. Small and picklable: it holds no image list and no network.

    Making one settles the source, so a model that cannot be had or maps of an unclear unit stop a job before it
    writes anything.
    """

    def __init__(self, dataset: Dataset, settings: DepthSettings | None = None) -> None:
        self.settings = settings = settings or DepthSettings()
        self.cache = DepthCache(cache_folder(settings.cache_dir))
        self._class_names = dataset.class_names
        _check_sized_classes(settings, list(self._class_names.values()))
        self._folders, self._model = _open_source(dataset, settings, self.cache)
        self._key = make_key(
            DEPTH_VERSION,
            self._model and (self._model.name, self._model.revision),
            dict(settings.object_sizes),
            settings.near_m,
            settings.far_m,
        )

    @property
    def needs_inference(self) -> bool:
        """Whether `prepare` has to be called before `get`."""
        return self._model is not None

    def describe(self) -> dict[str, Any]:
        """The kind of source (``model``, ``files`` or ``geometry``), any model behind it and the maps' unit."""
        made_by = next((made for folder in self._folders.values() if (made := folder.description.exported)), {})
        if model := self._model:
            made_by = {"model": model.name, "revision": model.revision, "licence": model.licence}
        return {
            "source": "model" if model else maps.SOURCE if self._folders else "geometry",
            **{name: made_by.get(name) for name in ("model", "revision", "licence")},
            "unit": ", ".join(sorted({str(folder.unit) for folder in self._folders.values()})) or None,
        }

    def map_file(self, record: ImageRecord) -> Path | None:
        """The user's map that `get` reads for this image; None if there is none, or depth is not from files."""
        try:
            return maps.locate(self._folders, record)[1]
        except InputError:
            return None

    def cache_bytes(self, width: int, height: int) -> int:
        """About how much disk the cache takes for one image of this size."""
        rows, columns = capped_shape(height, width)
        predicted = _PREDICTION_SIDE_PX**2 * max(width, height) // min(width, height) if self._model else 0
        return 2 * (rows * columns + predicted)

    def prepare(self, records: Iterable[ImageRecord], on_progress: OnProgress = quiet) -> None:
        """Run the model on those images that the cache lacks. Other sources need nothing.

        Images that cannot be read are passed over; whoever reads them next reports them.
        """
        if self._model:
            predict_missing(self._model, records, self.cache, self.settings.device, on_progress)

    def get(self, record: ImageRecord, photo: Photo) -> tuple[Depth, Camera]:
        """The image's depth, as float16, and its camera. Safe in any worker: it never runs a model.

        Raises:
            InputError: This image's map is missing or unusable.
        """
        known = self._known_camera(record, photo)
        labels = [(self._class_name(label), list(map(float, label.bbox))) for label in record.annotations]
        located = maps.locate(self._folders, record) if self._folders else None
        fingerprint = located and located[0].fingerprint(located[1])
        key = make_key(self._key, photo.sha256, photo.orientation, photo.pixels.shape, known, labels, fingerprint)
        entry = self.cache.read(key)
        if entry is None:
            inputs = self._inputs(record, photo, Camera(**known))
            if located:
                depth, camera = located[0].depth(located[1], photo.orientation, inputs)
                camera = replace(camera, **self.settings.camera)
            elif self._model:
                depth, camera = self._from_model(self._model, record, photo, inputs)
            else:
                depth, camera = inputs.from_geometry()
            entry = self.cache.write(key, depth.inverse, depth.to_record() | {"camera": camera.to_record()})
        notes = entry.notes
        return Depth(entry.values, notes["source"], notes["scale_source"]), Camera(**notes["camera"])

    def _known_camera(self, record: ImageRecord, photo: Photo) -> dict[str, float]:
        """Options first, then a ``camera`` object on the image's record, then EXIF and XMP."""
        stated = record.extra.get("camera")
        labelled = {k: v for k, v in stated.items() if k in _CAMERA_FIELDS} if isinstance(stated, dict) else {}
        return {**photo.camera, **labelled, **self.settings.camera}

    def _class_name(self, label: Annotation) -> str:
        # A crowd's box is not the size of one of its members.
        return "" if label.extra.get("iscrowd") else self._class_names.get(label.category_id, "")

    def _inputs(self, record: ImageRecord, photo: Photo, camera: Camera) -> DepthInputs:
        image = capped(photo.pixels)
        (height, width), (rows, columns) = photo.pixels.shape[:2], image.shape[:2]
        boxes = record.boxes * np.tile([columns / width, rows / height], 2)
        heights_m = object_heights(
            [self._class_name(label) for label in record.annotations], self.settings.object_sizes
        )
        return DepthInputs(image, camera, boxes, np.asarray(heights_m), self.settings.near_m, self.settings.far_m)

    def _from_model(
        self, model: DepthModel, record: ImageRecord, photo: Photo, inputs: DepthInputs
    ) -> tuple[Depth, Camera]:
        prediction = self.cache.read(model.prediction_key(photo.sha256, photo.orientation))
        if prediction is None:
            raise InputError(
                f"there is no cached depth for {record.source}, and a model never runs in a worker. Run `advsynth "
                "depth` or provider.prepare(records) first; for weather on the GPU use batch rendering (BatchWeather)"
            )
        return model.depth(prediction.values, inputs)


def _check_sized_classes(settings: DepthSettings, class_names: list[str]) -> None:
    """A size for a class that the dataset lacks is a slip, and would leave the metres assumed without a word."""
    for name in settings.object_sizes:
        if not class_names:
            raise InputError(f"--object-size gives a size for {name!r}, but these images have no labels")
        # Whether the name reaches any class, under the spellings and synonyms that sizes are matched by.
        low, high = (object_heights(class_names, {name: height_m}) for height_m in (1.0, 2.0))
        if not (low < high).any():
            raise unknown("class in --object-size:", name, class_names)


def _open_source(
    dataset: Dataset, settings: DepthSettings, cache: DepthCache
) -> tuple[dict[str, maps.MapFolder], DepthModel | None]:
    """The folders of maps or the model that the settings mean; neither, for geometry."""
    source = str(settings.source)
    path = Path(source).expanduser()
    word = source.lower() if isinstance(settings.source, str) else None
    if word == "auto":
        if folders := maps.open_folders(dataset, None, settings.unit):
            return folders, None
        source = word = DEFAULT_MODEL
    if word != "geometry" and word not in SHORT_NAMES:
        if path.is_dir() and not _holds_model(path):
            return maps.open_folders(dataset, path, settings.unit), None
        if path.is_file():
            raise InputError(f"--depth takes a folder of maps or a model's folder, not the file {path}")
        if not path.is_dir() and not (word and is_hub_id(source)):
            if len(path.parts) > 1 or word is None:
                raise InputError(f"there is no folder {path} to take depth from")
            raise unknown("depth source or folder", source, ("auto", "geometry", *SHORT_NAMES))
    if settings.unit is not None:
        raise InputError("--depth-unit describes a folder of depth maps, but there is none; name it with --depth DIR")
    return {}, None if word == "geometry" else open_model(source, cache)


def _holds_model(folder: Path) -> bool:
    weights = (".safetensors", ".bin", ".pth", ".pt")
    return any(path.suffix in weights for path in folder.iterdir())
