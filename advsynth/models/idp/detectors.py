"""Detectors behind IDP's filters: any of ours, and IDP-YOLOv9 with its routing attention and inner IoU loss."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from advsynth.errors import InputError
from advsynth.models.checkpoint import start_detector
from advsynth.models.detector import SIZE_MULTIPLE, BoxTarget, Detections, Detector, InputSize
from advsynth.models.factory import EXTENDS, class_named
from advsynth.models.idp.filters import FrontEnd
from advsynth.models.idp.routing import Routed, RoutingAttention, RoutingLosses
from advsynth.models.yolo import Yolo

LossWeight = Annotated[float, Field(ge=0, le=100)]

_RATIO_IN_DOWNPOUR = 0.7
_BLUR_IN_DOWNPOUR = 1.1


class FilteredDetector(Detector):
    """Any of our detectors behind a `FrontEnd`, which learns from that detector's losses.

    Args:
        detector: Its name and options, as in ``{"name": "fcos", "backbone": "resnet18"}``.
    """

    def __init__(
        self,
        class_names: Sequence[str],
        detector: dict[str, Any],
        input_size: InputSize = 640,
        tra: bool = True,
        dlie: bool = True,
    ) -> None:
        super().__init__("idp", class_names, input_size, tra=tra, dlie=dlie)
        self._start(detector, "none")
        self.front = FrontEnd(tra, dlie)

    def _start(self, detector: Mapping[str, Any], weights: str) -> str | None:
        if detector.get("name") == self.spec["name"]:
            raise InputError("the detector behind idp cannot be idp again")
        inherited = {"class_names": self.class_names, "input_size": self.input_size}
        self.detector, started_from = start_detector({**detector, **inherited}, weights)
        self._record_detector()
        return started_from

    def _record_detector(self) -> None:
        inherited = ("class_names", "input_size")
        self.spec["detector"] = {key: value for key, value in self.detector.spec.items() if key not in inherited}

    @classmethod
    def pretrained(cls, source: str | None, **options: Any) -> tuple[Self, str | None]:
        """The detector starts as it would alone."""
        model = cls(**options)
        return model, model._start(options["detector"], source or "auto")

    @classmethod
    def spec_over(cls, stored: Mapping[str, Any], spec: Mapping[str, Any]) -> dict[str, Any] | None:
        """It can also start from the bare detector."""
        outer, inner = (stored, stored["detector"]) if stored.get("name") == spec["name"] else ({}, stored)
        same = inner.get("name") == spec["detector"].get("name")
        return {**outer, **spec, "detector": {**inner, **spec["detector"]}} if same else None

    @classmethod
    def spec_for_crops(cls, spec: Mapping[str, Any]) -> dict[str, Any]:
        defaults = getattr(class_named(spec["detector"].get("name")), "crop_defaults", {})
        return {**spec, "detector": {**defaults, **spec["detector"]}}

    def transfer(self, state: Mapping[str, Tensor], class_names: Sequence[str], source: str) -> None:
        """Filters that the source lacks stay as they start."""
        inner = {key.removeprefix("detector."): value for key, value in state.items() if key.startswith("detector.")}
        self.detector.transfer(inner or state, class_names, source)
        self._record_detector()
        if inner:
            filters = {key: value for key, value in state.items() if key.startswith("front.")}
            super().transfer(self.state_dict() | filters, self.class_names, source)

    def backbone_parameters(self) -> Iterator[nn.Parameter]:
        return self.detector.backbone_parameters()

    def pad(self, images: Tensor) -> Tensor:
        """The filters take any size, and the detector pads for itself."""
        return images

    def padded_loss(self, images: Tensor, targets: Sequence[BoxTarget]) -> dict[str, Tensor]:
        return self.detector.loss(self.front(images), targets)

    def padded_predict(self, images: Tensor) -> list[Detections]:
        return self.detector.predict(self.front(images))


class IdpYolo(Yolo):
    """``idp-yolov9t``, ``s``, ``m``, ``c`` or ``e``.

    Args:
        tra, dlie, routing: Whether it has each part. The paper's "improved YOLOv9" has only the routing.
        routing_weight: Of each routing loss. Rain or snow at full strength doubles the region's and the token's.
        inner_iou_weight: Of the inner IoU loss; 0 leaves it out.
        options: Those of `Yolo`.
    """

    added_modules = ("front.", "attention.", "probes.")

    def __init__(
        self,
        architecture: str,
        tra: bool = True,
        dlie: bool = True,
        routing: bool = True,
        routing_weight: LossWeight = 0.1,
        inner_iou_weight: LossWeight = 1.0,
        **options: Any,
    ) -> None:
        super().__init__(EXTENDS[architecture], **options)
        self.routing_weight, self.inner_iou_weight = routing_weight, inner_iou_weight
        self.spec |= {"name": architecture, "tra": tra, "dlie": dlie, "routing": routing}
        self.spec |= {"routing_weight": routing_weight, "inner_iou_weight": inner_iou_weight}
        self.class_layers += ("probes.whole.",)
        self.front = FrontEnd(tra, dlie)
        self._routed: list[Routed] = []
        if routing:
            last = self.net.model[len(self.net.yaml["backbone"]) - 1]
            channels = [layer for layer in last.modules() if isinstance(layer, nn.Conv2d)][-1].out_channels
            self.attention = RoutingAttention(channels)
            self.probes = RoutingLosses(channels, len(self.class_names))
            # A hook and not a layer, so that the layers keep the numbers that published weights have.
            last.register_forward_hook(self._attend)

    def padded_loss(self, images: Tensor, targets: Sequence[BoxTarget]) -> dict[str, Tensor]:
        """YOLO's losses, the three routing losses and the inner IoU loss."""
        images, weather = self.front.filtered(images)
        # Detached, or TRA would learn to report whichever weather makes the loss least.
        precipitation = weather[:, 1:].amax(1).detach()
        matches: list[tuple[Tensor, ...]] = []
        with self.criterion(images.device).bbox_loss.register_forward_pre_hook(lambda _, given: matches.append(given)):
            losses = super().padded_loss(images, targets)
        if self._routed:
            for name, each in self.probes(self._routed.pop(), targets, SIZE_MULTIPLE).items():
                losses[name] = self.routing_weight * (each if name == "global" else each * (1 + precipitation)).mean()
        if self.inner_iou_weight:
            losses["inner_iou"] = self.inner_iou_weight * _inner_iou_loss(matches[0], precipitation)
        return losses

    def padded_predict(self, images: Tensor) -> list[Detections]:
        return super().padded_predict(self.front(images))

    def _attend(self, layer: nn.Module, inputs: Any, features: Tensor) -> Tensor:
        routed = self.attention.route(features)
        self._routed = [routed] if torch.is_grad_enabled() or self.training else []
        return routed.features


def _inner_iou_loss(matches: tuple[Tensor, ...], precipitation: Tensor) -> Tensor:
    """Equation 30 over the pairs that Ultralytics gives its own box loss, weighted as it weights them."""
    _, boxes, _, wanted, scores, total, *_ = matches
    overlap = inner_iou(boxes, wanted, *weather_factors(precipitation[:, None]))
    return ((1 - overlap) * scores.sum(-1)).sum() / total


def weather_factors(precipitation: Tensor) -> tuple[Tensor, Tensor]:
    """The ratio and the blur factor for rain or snow of strength 0..1. In dry weather both are one."""
    return 1 + (_RATIO_IN_DOWNPOUR - 1) * precipitation, 1 + (_BLUR_IN_DOWNPOUR - 1) * precipitation


def inner_iou(first: Tensor, second: Tensor, ratio: Tensor, blur: Tensor) -> Tensor:
    """IoU of boxes (..., 4 corners) scaled by `ratio` about their centres, their overlap times `blur`; at most 1."""
    centres = [(boxes[..., :2] + boxes[..., 2:]) / 2 for boxes in (first, second)]
    halves = [(boxes[..., 2:] - boxes[..., :2]) / 2 * ratio[..., None] for boxes in (first, second)]
    near = (centres[0] - halves[0]).maximum(centres[1] - halves[1])
    far = (centres[0] + halves[0]).minimum(centres[1] + halves[1])
    overlap = _area((far - near).clamp(min=0)) * blur
    union = _area(2 * halves[0]) + _area(2 * halves[1]) - overlap
    return (overlap / union.clamp(min=1e-7)).clamp(max=1)


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]
