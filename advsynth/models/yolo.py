"""YOLOv8, YOLOv9 and Ultralytics' RT-DETR. Only their networks and losses are used: nothing here can download."""

import importlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import torch
import yaml
from torch import Tensor, nn
from torchvision.ops import batched_nms, box_convert

from advsynth.errors import InputError, MissingExtraError
from advsynth.models.detector import (
    MAX_DETECTIONS,
    Detections,
    Detector,
    InputSize,
    Target,
    as_float,
    box_corners,
    box_shares,
    keep_float,
)
from advsynth.offline import silence

_MIN_SCORE = 0.001
_NMS_IOU = 0.7
_NMS_CANDIDATES = 3000


def ultralytics_tasks(purpose: str) -> Any:
    """The module ``ultralytics.nn.tasks``, imported with its network use and its chatter on standard output off."""
    silence("ultralytics")
    os.environ.setdefault("YOLO_VERBOSE", "false")
    try:
        return importlib.import_module("ultralytics.nn.tasks")
    except ModuleNotFoundError as error:
        raise MissingExtraError("yolo", purpose) from error


class _Ultralytics(Detector):
    """What the two kinds share. `architecture` is a name such as ``yolov8n``; `net` is Ultralytics' own model."""

    net: Any

    @classmethod
    def pretrained(cls, source: str | None, **options: Any) -> tuple[Self, str | None]:
        """Build from an Ultralytics ``.pt`` file. Such a file is a pickle, so none is fetched or chosen by default."""
        model = cls(**options)
        if source is None:
            return model, None
        path = Path(source).expanduser()
        if path.suffix.lower() != ".pt" or not path.is_file():
            raise InputError(f"{source} is not a .pt file on this machine; Ultralytics' weights are never downloaded")
        tasks = ultralytics_tasks(model.spec["name"])
        try:
            with tasks.temporary_modules({"ultralytics.yolo.utils": "ultralytics.utils"}):  # as older files spell it
                stored = torch.load(path, map_location="cpu", weights_only=False)
            published = stored.get("ema") or stored["model"]
            state, names = published.float().state_dict(prefix="net."), published.names
        except Exception as error:  # Unpickling can raise anything.
            raise InputError(f"{source} is not an Ultralytics checkpoint that this version can read") from error
        model.transfer(state, list(names.values() if isinstance(names, dict) else names), path.name)
        return model, path.name

    def backbone_parameters(self) -> Iterator[nn.Parameter]:
        """The parameters of the layers that the architecture lists as its backbone."""
        return self.net.model[: len(self.net.yaml["backbone"])].parameters()


class Yolo(_Ultralytics):
    """YOLOv8 (``yolov8n``, ``s``, ``m``, ``l``, ``x``) or YOLOv9 (``yolov9t``, ``s``, ``m``, ``c``, ``e``)."""

    def __init__(self, architecture: str, class_names: Sequence[str], input_size: InputSize = 640) -> None:
        super().__init__(architecture, class_names, input_size)
        tasks = ultralytics_tasks(architecture)
        self.net = tasks.DetectionModel(_layout(tasks, architecture, len(class_names)), verbose=False)
        self.net.args = SimpleNamespace(box=7.5, cls=0.5, dfl=1.5)
        self._criterion: Any = None

    def is_class_weight(self, key: str) -> bool:
        """The head's whole class branch, whose width follows the number of classes."""
        return key.startswith(f"net.model.{len(self.net.model) - 1}.cv3.")

    def criterion(self, device: torch.device) -> Any:
        """Ultralytics' loss. It keeps tensors of its own, so it is made anew if the network has moved."""
        if self._criterion is None or self._criterion.device != device:
            self._criterion = self.net.init_criterion()
        return self._criterion

    def padded_loss(self, images: Tensor, targets: Sequence[Target]) -> dict[str, Tensor]:
        """Complete IoU, class and distribution focal losses."""
        outputs = as_float(self.net(images))
        with torch.autocast(images.device.type, enabled=False):
            losses, _ = self.criterion(images.device)(outputs, _batch(images, targets))
        return dict(zip(("box", "class", "distribution"), losses / len(images), strict=True))

    def padded_predict(self, images: Tensor) -> list[Detections]:
        """Boxes after non-maximum suppression."""
        results = []
        for rows in self.net(images)[0].transpose(1, 2):
            scores, best = rows[:, 4:].flatten().topk(min(_NMS_CANDIDATES, rows[:, 4:].numel()))
            scores, best = scores[scores > _MIN_SCORE], best[scores > _MIN_SCORE]
            labels = best % len(self.class_names)
            boxes = box_convert(rows[best // len(self.class_names), :4], "cxcywh", "xyxy")
            kept = batched_nms(boxes, scores, labels, _NMS_IOU)[:MAX_DETECTIONS]
            results.append(Detections(boxes[kept], scores[kept], labels[kept]))
        return results


class UltralyticsRtDetr(_Ultralytics):
    """Ultralytics' RT-DETR on HGNetv2: ``rtdetr-l`` or ``rtdetr-x``."""

    square = True

    def __init__(self, architecture: str, class_names: Sequence[str], input_size: InputSize = 640) -> None:
        super().__init__(architecture, class_names, input_size)
        tasks = ultralytics_tasks(architecture)
        self.net = tasks.RTDETRDetectionModel(_layout(tasks, architecture, len(class_names)), verbose=False)
        self.net.nc = len(class_names)
        head = self.net.model[-1]
        keep_float(*head.input_proj, head.enc_score_head, *head.dec_score_head)

    def is_class_weight(self, key: str) -> bool:
        """The score heads and the denoising embedding know the classes."""
        return "score_head" in key or "class_embed" in key

    def padded_loss(self, images: Tensor, targets: Sequence[Target]) -> dict[str, Tensor]:
        """The sum of the set losses of every decoder layer; Ultralytics does not give them apart."""
        return {"detection": self.net.loss(_batch(images, targets))[0]}

    def padded_predict(self, images: Tensor) -> list[Detections]:
        """The best pairs of a query and a class."""
        return [
            Detections(box_corners(rows[:, :4], images), rows[:, 4], rows[:, 5].long()) for rows in self.net(images)[0]
        ]


def _layout(tasks: Any, architecture: str, classes: int) -> dict[str, Any]:
    """The layer table inside the installed package. Given a name, Ultralytics looks in the current folder first."""
    is_v8 = architecture.startswith("yolov8")
    file = next(Path(tasks.__file__).parents[1].glob(f"cfg/models/*/{'yolov8' if is_v8 else architecture}.yaml"))
    return yaml.safe_load(file.read_bytes()) | {"nc": classes, "scale": architecture[-1]}


def _batch(images: Tensor, targets: Sequence[Target]) -> dict[str, Tensor]:
    owners = [torch.full_like(target["labels"], index) for index, target in enumerate(targets)]
    return {
        "img": images,
        "batch_idx": torch.cat(owners).float(),
        "cls": torch.cat([target["labels"] for target in targets]).float(),
        "bboxes": box_shares(torch.cat([target["boxes"] for target in targets]), images),
    }
