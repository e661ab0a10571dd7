"""The three kinds of network that can be scored: ours, transformers' and Ultralytics'."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from advsynth.errors import InputError
from advsynth.evaluation.networks import Network
from advsynth.evaluation.predictors import LOWEST_SCORE, Pixels, Prediction, RunSettings
from advsynth.models.checkpoint import is_checkpoint, load_model, model_file
from advsynth.models.detector import MAX_DETECTIONS, SIZE_MULTIPLE, Detector, fitted_shape
from advsynth.models.devices import resolve_device
from advsynth.models.hub import fetch_model, is_hub_id
from advsynth.offline import silence

_KINDS = "a checkpoint of `advsynth train`, a hub id, a transformers folder, an Ultralytics .pt file or module:function"

# The layout saves a fifth of the time. Other architectures may reshape in ways that it breaks.
_CHANNELS_LAST = ("detr", "rt_detr")


def load_network(model: Any, settings: RunSettings) -> Network:
    """From a path, a hub id or a `Detector` in memory."""
    if isinstance(model, Detector):
        if settings.device != "auto":
            model.to(resolve_device(settings.device))
        return OwnNetwork(model, type(model).__name__, settings)
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"a {type(model).__name__} is not an advsynth Detector; wrap it in a function")
    path, device = Path(model).expanduser(), resolve_device(settings.device)
    if path.suffix.lower() == ".pt":
        if not path.is_file():
            raise InputError(f"there is no file {path}; Ultralytics' weights are never downloaded")
        return UltralyticsNetwork(path, device, settings)
    if is_checkpoint(path) or path.suffix == ".safetensors":
        detector = load_model(path, device)
        if not isinstance(detector, Detector):
            raise InputError(f"{path} holds a {type(detector).__name__}, not a detector")
        return OwnNetwork(detector, "/".join(model_file(path).resolve().parts[-2:]), settings)
    if (path / "config.json").is_file() or (not path.exists() and is_hub_id(str(model))):
        return TransformersNetwork(str(model), device, settings)
    raise InputError(f"{path} {'is not a model' if path.exists() else 'does not exist'}; give {_KINDS}")


class OwnNetwork(Network):
    """A `Detector`, given its images exactly as in training."""

    def __init__(self, detector: Detector, name: str, settings: RunSettings) -> None:
        digest = hashlib.sha256(json.dumps(detector.spec, sort_keys=True, default=str).encode())
        for tensor in detector.state_dict().values():
            digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy())
        about = {"name": name, "kind": "advsynth", "revision": f"sha256:{digest.hexdigest()[:40]}"}
        super().__init__(detector, about, next(detector.parameters()).device, settings)
        self.class_names, self._detector = detector.class_names, detector

    def detect(self, images: Sequence[Pixels]) -> list[Prediction]:
        """Resize, run and decode."""
        detector, own_size = self._detector, self._detector.input_size
        detector.input_size = self.settings.image_size or own_size
        try:
            found = detector.detect(images)
        finally:
            detector.input_size = own_size
        return [_named(some.boxes, some.scores, some.labels, detector.class_names) for some in found]

    def picture_area(self, image: Pixels, height: int, width: int) -> tuple[float, float, float, float]:
        """Padding lies below and to the right."""
        rows, columns = fitted_shape(
            image.shape[0], image.shape[1], self.settings.image_size or self._detector.input_size
        )
        return 0, 0, columns, rows


class TransformersNetwork(Network):
    """A model of `AutoModelForObjectDetection`, behind its own image processor. Its code is never fetched."""

    def __init__(self, name: str, device: torch.device, settings: RunSettings) -> None:
        files = fetch_model(name, ways_out=f"Give {_KINDS}")
        silence("huggingface")
        from transformers import AutoImageProcessor, AutoModelForObjectDetection
        from transformers.utils import logging

        local = {"local_files_only": True, "trust_remote_code": False}
        verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            model, loading = AutoModelForObjectDetection.from_pretrained(
                files.folder, use_safetensors=True, output_loading_info=True, dtype=torch.float32, **local
            )
            self._processor = AutoImageProcessor.from_pretrained(files.folder, **local)
        except Exception as error:  # Each architecture fails in its own way.
            reason = str(error).partition("\n")[0][:200]
            raise InputError(f"{name} is not an object detector that transformers can load: {reason}") from error
        finally:
            logging.set_verbosity(verbosity)
            if bars:
                logging.enable_progress_bar()
        if missing := sorted(loading["missing_keys"]):
            raise InputError(f"{name} lacks {len(missing)} of a detector's weights, such as {missing[0]}")
        about = {"name": files.name, "kind": "transformers", "revision": files.revision, "licence": files.licence}
        if model.config.model_type in _CHANNELS_LAST:
            model.to(memory_format=torch.channels_last)
        super().__init__(model.to(device), about, device, settings)
        self._names = {int(index): str(label) for index, label in model.config.id2label.items()}
        self.class_names = list(self._names.values())
        sides = ("height", "width") if self._processor.size.get("height") else ("shortest_edge", "longest_edge")
        if "height" in sides and (settings.image_size or 0) % SIZE_MULTIPLE:
            raise InputError(f"{name} takes a multiple of {SIZE_MULTIPLE} as its image size, not {settings.image_size}")
        self._resizing = {"size": dict.fromkeys(sides, settings.image_size)} if settings.image_size else {}

    def detect(self, images: Sequence[Pixels]) -> list[Prediction]:
        """Resize, run and decode."""
        given = self._processor(images=images, return_tensors="pt", input_data_format="channels_last", **self._resizing)
        found = self._processor.post_process_object_detection(
            self.module(**given.to(self.device)),
            threshold=LOWEST_SCORE,
            target_sizes=[image.shape[:2] for image in images],
        )
        return [_named(some["boxes"], some["scores"], some["labels"], self._names) for some in found]


class UltralyticsNetwork(Network):
    """A ``.pt`` file, run by Ultralytics' own predictor. It is a pickle, so loading it runs its author's code."""

    def __init__(self, path: Path, device: torch.device, settings: RunSettings) -> None:
        from advsynth.models.yolo import ultralytics_tasks

        ultralytics_tasks(f"scoring {path.name}")
        from ultralytics import YOLO

        # Ultralytics rewrites some file names, and downloads what it then cannot find: it is given a harmless one.
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(shutil.copyfile(path, Path(folder) / "given.pt"))
            revision = f"sha256:{hashlib.sha256(copy.read_bytes()).hexdigest()[:40]}"
            try:
                self._yolo = YOLO(copy)
            except Exception as error:  # Unpickling can raise anything.
                raise InputError(f"{path} is not an Ultralytics checkpoint that this version can read") from error
        if self._yolo.task not in ("detect", "segment", "pose"):
            raise InputError(f"{path} is a model for the task {self._yolo.task!r}, which gives no upright boxes")
        super().__init__(
            self._yolo.model, {"name": path.name, "kind": "ultralytics", "revision": revision}, device, settings
        )
        self._names = dict(self._yolo.names)
        self.class_names = list(self._names.values())
        self._options = {"conf": LOWEST_SCORE, "max_det": MAX_DETECTIONS, "device": device, "verbose": False}
        self._options |= {"save": False} | ({"imgsz": settings.image_size} if settings.image_size else {})
        # The first call builds the fused network that does the work.
        self.detect([np.zeros((64, 64, 3), np.uint8)])
        self.module = self._yolo.predictor.model.model

    def detect(self, images: Sequence[Pixels]) -> list[Prediction]:
        """Resize, run and decode. Ultralytics takes arrays as BGR."""
        found = self._yolo.predict([np.ascontiguousarray(image[..., ::-1]) for image in images], **self._options)
        return [_named(some.boxes.xyxy, some.boxes.conf, some.boxes.cls.long(), self._names) for some in found]

    def picture_area(self, image: Pixels, height: int, width: int) -> tuple[float, float, float, float]:
        """YOLO pads on both sides; Ultralytics' RT-DETR stretches."""
        if type(self._yolo).__name__ == "RTDETR":
            return 0, 0, width, height
        scale = min(height / image.shape[0], width / image.shape[1])
        left, top = (width - scale * image.shape[1]) / 2, (height - scale * image.shape[0]) / 2
        return left, top, width - left, height - top


def _named(corners: torch.Tensor, scores: torch.Tensor, labels: torch.Tensor, names: Any) -> Prediction:
    return Prediction.from_corners(corners, scores, [names[label] for label in labels.tolist()])
