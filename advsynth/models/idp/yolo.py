"""IDP-YOLOv9: the filters, routing attention at the end of the backbone, and equation 31's loss."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from advsynth.models.detector import SIZE_MULTIPLE, Detections, InputSize, Target
from advsynth.models.idp.front import FrontEnd
from advsynth.models.idp.inner_iou import inner_iou, weather_factors
from advsynth.models.idp.routing import Routed, RoutingAttention, RoutingLosses
from advsynth.models.yolo import Yolo

_PREFIX = "idp-"

Weight = Annotated[float, Field(ge=0, le=100)]


class IdpYolo(Yolo):
    """``idp-yolov9t``, ``s``, ``m``, ``c`` or ``e``.

    Args:
        tra, dlie, routing: Whether it has each part. The paper's "improved YOLOv9" has only the routing.
        routing_weight: Of each routing loss. Rain or snow at full strength doubles the region's and the token's.
        inner_iou_weight: Of the inner IoU loss; 0 leaves it out.
    """

    def __init__(
        self,
        architecture: str,
        class_names: Sequence[str],
        input_size: InputSize = 640,
        tra: bool = True,
        dlie: bool = True,
        routing: bool = True,
        routing_weight: Weight = 0.1,
        inner_iou_weight: Weight = 1.0,
    ) -> None:
        super().__init__(architecture.removeprefix(_PREFIX), class_names, input_size)
        self.routing_weight, self.inner_iou_weight = routing_weight, inner_iou_weight
        self.spec |= {"name": architecture, "tra": tra, "dlie": dlie, "routing": routing}
        self.spec |= {"routing_weight": routing_weight, "inner_iou_weight": inner_iou_weight}
        self.front = FrontEnd(tra, dlie)
        self._routed: list[Routed] = []
        if routing:
            last = self.net.model[len(self.net.yaml["backbone"]) - 1]
            channels = [layer for layer in last.modules() if isinstance(layer, nn.Conv2d)][-1].out_channels
            self.attention = RoutingAttention(channels)
            self.probes = RoutingLosses(channels, len(class_names))
            # A hook and not a layer, so that the layers keep the numbers that published weights have.
            last.register_forward_hook(self._attend)

    @classmethod
    def spec_over(cls, stored: Mapping[str, Any], spec: Mapping[str, Any]) -> dict[str, Any] | None:
        """It can also start from the plain YOLOv9 of its size."""
        return {**stored, **spec} if stored.get("name") in (spec["name"], spec["name"].removeprefix(_PREFIX)) else None

    def transfer(self, state: Mapping[str, Tensor], class_names: Sequence[str], source: str) -> None:
        """Parts that the source lacks stay as they start."""
        added = {key: value for key, value in self.state_dict().items() if not key.startswith("net.")}
        super().transfer({**added, **state}, class_names, source)

    def is_class_weight(self, key: str) -> bool:
        """The global probe knows the classes too."""
        return key.startswith("probes.whole.") or super().is_class_weight(key)

    def padded_loss(self, images: Tensor, targets: Sequence[Target]) -> dict[str, Tensor]:
        """YOLO's losses, the three routing losses and the inner IoU loss."""
        images, weather = self.front.filtered(images)
        # Detached, or TRA would learn to report whichever weather makes the loss least.
        precipitation = weather[:, 1:].amax(1).detach()
        matches: list[tuple[Tensor, ...]] = []
        self._routed.clear()
        with self.criterion(images.device).bbox_loss.register_forward_pre_hook(lambda _, given: matches.append(given)):
            losses = super().padded_loss(images, targets)
        if self._routed:
            for name, each in self.probes(self._routed.pop(), targets, SIZE_MULTIPLE).items():
                losses[name] = self.routing_weight * (each if name == "global" else each * (1 + precipitation)).mean()
        if self.inner_iou_weight:
            losses["inner_iou"] = self.inner_iou_weight * _inner_iou_loss(matches[0], precipitation)
        return losses

    def padded_predict(self, images: Tensor) -> list[Detections]:
        """What YOLO finds in the filtered images."""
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
