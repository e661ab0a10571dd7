"""Torch detectors as predictors: ours, transformers' and Ultralytics', with half precision, FLOPs and heatmaps."""

import json
import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from torchvision.ops import box_convert

from advsynth.depth.inference import without_logging
from advsynth.errors import InputError
from advsynth.evaluation.predictors.base import MIN_SCORE, InferenceSettings, Pixels, Prediction, Predictor, eval_mode
from advsynth.files import file_hash
from advsynth.models.checkpoint import checkpoint_name, is_checkpoint, load_model, revision_of
from advsynth.models.detector import PAD_GREY, SIZE_MULTIPLE, Detections, Detector, fitted_shape
from advsynth.models.devices import resolve_device
from advsynth.models.hub import fetch_model, is_hub_id
from advsynth.models.yolo import load_ultralytics, non_max_suppression
from advsynth.offline import silence

_HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
# Finer feature maps answer to edges and texture, coarser ones have too few cells to show anything.
_HEATMAP_STRIDES = (24, 48)

_KINDS = "a checkpoint of `advsynth train`, a hub id, a transformers folder, an Ultralytics .pt file or module:function"

# The layout saves a fifth of the time. Other architectures may reshape in ways that it breaks.
_CHANNELS_LAST = ("detr", "rt_detr")


class TorchPredictor(Predictor):
    """A torch detector. A subclass says how to run it on images of one shape, and where its parts are."""

    opaque = False

    def __init__(
        self, module: nn.Module, about: dict[str, Any], device: torch.device, settings: InferenceSettings
    ) -> None:
        self.module, self.device, self.settings = module, device, settings
        self.batch_size = settings.batch_size or (1 if device.type == "cpu" else 8)
        self._about = about
        self._parameters = sum(parameter.numel() for parameter in module.parameters())
        if settings.precision != "fp32" and not self.trunk():
            raise InputError(f"{about['name']} has no backbone to run in {settings.precision}; use fp32")

    @abstractmethod
    def detect(self, images: Sequence[Pixels]) -> list[Prediction]:
        """Resize, run and decode."""

    def image_area(self, image: Pixels, height: int, width: int) -> tuple[float, float, float, float]:
        """Where the image lies in a network input of this size: left, top, right and bottom, in its pixels."""
        return 0, 0, width, height

    def trunk(self) -> list[nn.Module]:
        """The parts that may run in half precision. Heads may not: it holds a coordinate only to 1 part in 256."""
        if layers := _ultralytics_layers(self.module):
            return list(layers[:-1])
        return _outermost(self.module, ("backbone", "encoder"))

    def predict(self, images: Sequence[Pixels]) -> list[Prediction]:
        """Only images of one shape go in a batch, since padding would make a result depend on its neighbours."""
        try:
            with self._running():
                return [detections for _, alike in groupby(images, np.shape) for detections in self.detect(list(alike))]
        except torch.OutOfMemoryError as error:
            raise InputError(f"{self.device} ran out of memory; lower --batch-size or --image-size") from error

    def describe(self) -> dict[str, Any]:
        return self._about | {"precision": self.settings.precision, "image_size": self.settings.image_size}

    def cost(self, image: Pixels) -> dict[str, Any]:
        """Convolutions, matrix products and attention are counted, a multiplication and an addition as two."""
        # The counter misses the CPU's fused attention, so attention is run as matrix products.
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            self.predict([image])
        return {"parameters": self._parameters, "gflops": counter.get_total_flops() / 1e9, "device": str(self.device)}

    def response(self, image: Pixels) -> NDArray[np.float32]:
        """The length of the feature vector at each place, in the maps of stride 32 that the head is given."""
        layers = _ultralytics_layers(self.module)
        sources = [layers[index] for index in layers[-1].f] if layers else _outermost(self.module, ("backbone",))
        first = next((module for module in self.module.modules() if isinstance(module, nn.Conv2d)), self.module)
        shapes: list[torch.Size] = []
        features: dict[nn.Module, Any] = {}
        with ExitStack() as hooks:
            hooks.enter_context(first.register_forward_pre_hook(lambda _, given: shapes.append(given[0].shape)))
            for source in sources:
                hooks.enter_context(source.register_forward_hook(lambda part, _, made: features.update({part: made})))
            self.predict([image])
        finest, coarsest = _HEATMAP_STRIDES
        maps = [one for one in _feature_maps(features) if finest <= shapes[-1][-1] / one.shape[-1] <= coarsest]
        if not maps:
            raise InputError(f"{self._about['name']} has no convolutional backbone to draw a heatmap from")
        height, width = shapes[-1][-2:]
        strength = cv2.resize(maps[-1][0].float().norm(dim=0).cpu().numpy(), (width, height))
        left, top, right, bottom = map(round, self.image_area(image, height, width))
        strength = strength[top : max(bottom, top + 1), left : max(right, left + 1)]
        return ((strength - strength.min()) / max(float(np.ptp(strength)), 1e-12)).astype(np.float32)

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Evaluation mode and the chosen precision, both undone afterwards."""
        with eval_mode(self.module), torch.no_grad(), ExitStack() as undo:
            for part in self.trunk() if self.settings.precision in _HALF_TYPES else ():
                # Ultralytics gives a fused layer a `forward` of its own, which has to be put back.
                if "forward" in vars(part):
                    undo.callback(setattr, part, "forward", part.forward)
                part.forward = self._in_half_precision(part.forward)
                undo.callback(delattr, part, "forward")
            yield

    def _in_half_precision(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        from accelerate.utils import convert_outputs_to_fp32

        return convert_outputs_to_fp32(torch.autocast(self.device.type, _HALF_TYPES[self.settings.precision])(forward))


def _outermost(module: nn.Module, names: Sequence[str]) -> list[nn.Module]:
    children = module.named_children()
    return [part for name, child in children for part in ([child] if name in names else _outermost(child, names))]


def _ultralytics_layers(module: nn.Module) -> Any:
    """The layer list of an Ultralytics network, which ends in its head; None for any other."""
    return next((part.model for part in module.modules() if hasattr(part, "yaml") and hasattr(part, "save")), None)


def _feature_maps(output: Any) -> Iterator[Tensor]:
    if isinstance(output, Tensor):
        if output.ndim == 4 and output.is_floating_point():
            yield output
    elif isinstance(output, dict | list | tuple):
        for item in output.values() if isinstance(output, dict) else output:
            yield from _feature_maps(item)


def load_network(model: Any, settings: InferenceSettings) -> TorchPredictor:
    if isinstance(model, Detector):
        if settings.device != "auto":
            model.to(resolve_device(settings.device))
        return DetectorPredictor(model, type(model).__name__, settings)
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"a {type(model).__name__} is not an advsynth Detector; wrap it in a function")
    path, device = Path(model).expanduser(), resolve_device(settings.device)
    if path.suffix.lower() == ".pt":
        if not path.is_file():
            raise InputError(f"there is no file {path}; Ultralytics' weights are never downloaded")
        return UltralyticsPredictor(path, device, settings)
    if is_checkpoint(path) or path.suffix == ".safetensors":
        detector = load_model(path, device)
        if not isinstance(detector, Detector):
            raise InputError(f"{path} holds a {type(detector).__name__}, not a detector")
        return DetectorPredictor(detector, checkpoint_name(path), settings)
    if (path / "config.json").is_file() or (not path.exists() and is_hub_id(str(model))):
        return TransformersPredictor(str(model), device, settings)
    raise InputError(f"{path} {'is not a model' if path.exists() else 'does not exist'}; give {_KINDS}")


class DetectorPredictor(TorchPredictor):
    """A `Detector`, given its images exactly as in training."""

    def __init__(self, detector: Detector, name: str, settings: InferenceSettings) -> None:
        revision = revision_of(json.dumps(detector.spec, sort_keys=True, default=str), detector.state_dict())
        about = {"name": name, "kind": "advsynth", "revision": revision}
        super().__init__(detector, about, next(detector.parameters()).device, settings)
        self.class_names, self.trained_on, self._detector = detector.class_names, detector.trained_on, detector
        self._long_side = settings.image_size or detector.input_size

    def detect(self, images: Sequence[Pixels]) -> list[Prediction]:
        detector, own_size = self._detector, self._detector.input_size
        detector.input_size = self._long_side
        try:
            detections = detector.detect(images)
        finally:
            detector.input_size = own_size
        return [_named(some.boxes, some.scores, some.labels, detector.class_names) for some in detections]

    def image_area(self, image: Pixels, height: int, width: int) -> tuple[float, float, float, float]:
        """Padding lies below and to the right."""
        rows, columns = fitted_shape(image.shape[0], image.shape[1], self._long_side)
        return 0, 0, columns, rows


class TransformersPredictor(TorchPredictor):
    """A model of `AutoModelForObjectDetection`, behind its own image processor. Its code is never fetched."""

    def __init__(self, name: str, device: torch.device, settings: InferenceSettings) -> None:
        files = fetch_model(name, ways_out=f"Give {_KINDS}")
        silence("huggingface")
        from transformers import AutoImageProcessor, AutoModelForObjectDetection

        local = {"local_files_only": True, "trust_remote_code": False}
        try:
            with without_logging():
                model, loading = AutoModelForObjectDetection.from_pretrained(
                    files.folder, use_safetensors=True, output_loading_info=True, dtype=torch.float32, **local
                )
                self._processor = AutoImageProcessor.from_pretrained(files.folder, **local)
        except Exception as error:  # Each architecture fails in its own way.
            reason = str(error).partition("\n")[0][:200]
            raise InputError(f"{name} is not an object detector that transformers can load: {reason}") from error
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
        given = self._processor(images=images, return_tensors="pt", input_data_format="channels_last", **self._resizing)
        detections = self._processor.post_process_object_detection(
            self.module(**given.to(self.device)),
            threshold=MIN_SCORE,
            target_sizes=[image.shape[:2] for image in images],
        )
        return [_named(some["boxes"], some["scores"], some["labels"], self._names) for some in detections]


class UltralyticsPredictor(TorchPredictor):
    """A ``.pt`` file, letterboxed and decoded as by ``yolo val``.

    Ultralytics' own predictor is not used: it keeps one class for a box, pads differently, and drops the rest of a
    batch when its non-maximum suppression times out.
    """

    def __init__(self, path: Path, device: torch.device, settings: InferenceSettings) -> None:
        yolo = load_ultralytics(path)
        from ultralytics.nn.autobackend import AutoBackend
        from ultralytics.utils.checks import check_imgsz

        if yolo.task not in ("detect", "segment", "pose"):
            raise InputError(f"{path} is a model for the task {yolo.task!r}, which gives no upright boxes")
        parameters = sum(parameter.numel() for parameter in yolo.parameters())
        self._backend = AutoBackend(yolo.model, device, verbose=False, end2end=False).eval()
        about = {"name": path.name, "kind": "ultralytics", "revision": f"sha256:{file_hash(path):.40}"}
        super().__init__(self._backend.model, about, device, settings)
        self._parameters = parameters  # as published: before layers are fused
        self.class_names = list(yolo.names.values())
        self._is_detr = type(yolo).__name__ == "RTDETR"
        self._side = max(check_imgsz(settings.image_size or yolo.overrides.get("imgsz", 640), self._backend.stride, 2))

    def detect(self, images: Sequence[Pixels]) -> list[Prediction]:
        size = np.array(images[0].shape[1::-1])
        resized, padded = self._letterbox(size)
        left, top = (padded - resized) // 2
        batch = np.full((len(images), padded[1], padded[0], self._backend.channels), PAD_GREY, np.uint8)
        for canvas, image in zip(batch, images, strict=True):
            pixels = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if self._backend.channels == 1 else image
            pixels = np.atleast_3d(cv2.resize(pixels, resized.tolist()))
            canvas[top : top + resized[1], left : left + resized[0]] = pixels
        output = self._backend(torch.from_numpy(batch).to(self.device).permute(0, 3, 1, 2).contiguous() / 255)
        predictions = []
        for some in self._decode(output):
            corners = (some.boxes.cpu().numpy().reshape(-1, 2, 2) - (left, top)) * size / resized
            # A head that regresses sides directly can end a box before it starts.
            corners = np.maximum.accumulate(corners.clip(0, size), axis=1)
            predictions.append(_named(corners.reshape(-1, 4), some.scores, some.labels, self.class_names))
        return predictions

    def image_area(self, image: Pixels, height: int, width: int) -> tuple[float, float, float, float]:
        """Padding lies on all sides."""
        resized, padded = self._letterbox(np.array(image.shape[1::-1]))
        left, top = (padded - resized) // 2
        return left, top, left + resized[0], top + resized[1]

    def _letterbox(self, size: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The width and height of an image of `size` once resized, and once padded. RT-DETR stretches instead."""
        if self._is_detr:
            return np.full(2, self._side), np.full(2, self._side)
        resized = np.ceil(size * (self._side / size.max())).clip(max=self._side)
        strides = np.ceil(size / size.max() * self._side / self._backend.stride + 0.5)
        return resized.astype(int), strides.astype(int) * self._backend.stride

    def _decode(self, output: Any) -> list[Detections]:
        while not isinstance(output, Tensor):
            output = output[0]
        if not (self._is_detr or self._backend.end2end):
            return non_max_suppression(output[:, : 4 + len(self._backend.names)])
        # These heads need no suppression. Each row is a box, a score and a class.
        if self._is_detr:
            output = torch.cat([box_convert(output[..., :4], "cxcywh", "xyxy") * self._side, output[..., 4:]], dim=2)
        kept = (rows[rows[:, 4] > MIN_SCORE] for rows in output)
        return [Detections(rows[:, :4], rows[:, 4], rows[:, 5].long()) for rows in kept]


def _named(corners: Any, scores: Tensor, labels: Tensor, names: Any) -> Prediction:
    return Prediction.from_corners(corners, scores, [names[label] for label in labels.tolist()])
