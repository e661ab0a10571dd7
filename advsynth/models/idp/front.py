"""TRA and DLIE together, and any detector behind them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from torch import Tensor, nn

from advsynth.errors import InputError
from advsynth.models.detector import Detections, Detector, InputSize, Target
from advsynth.models.factory import class_named
from advsynth.models.idp.dlie import Dlie
from advsynth.models.idp.tra import WEATHERS, Tra
from advsynth.models.pretrained import start_detector


class FrontEnd(nn.Module):
    """Maps (B, 3, H, W) RGB in 0..1 to the same: TRA, then DLIE. Either can be left out."""

    def __init__(self, tra: bool = True, dlie: bool = True) -> None:
        super().__init__()
        self.tra = Tra() if tra else None
        self.dlie = Dlie() if dlie else None

    def filtered(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The images, and TRA's (B, 3) estimate of their weather, which is zero without it."""
        images, weather = self.tra(images) if self.tra else (images, images.new_zeros(len(images), len(WEATHERS)))
        return self.dlie(images) if self.dlie else images, weather

    def forward(self, images: Tensor) -> Tensor:
        """The images alone."""
        return self.filtered(images)[0]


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
        shared = {"class_names": self.class_names, "input_size": self.input_size}
        self.detector, started_from = start_detector({**detector, **shared}, weights)
        self.spec["detector"] = {key: value for key, value in self.detector.spec.items() if key not in shared}
        return started_from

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
        """As the detector would be alone."""
        inner = class_named(spec["detector"].get("name"))
        return {**spec, "detector": inner.spec_for_crops(spec["detector"])} if issubclass(inner, Detector) else {**spec}

    def transfer(self, state: Mapping[str, Tensor], class_names: Sequence[str], source: str) -> None:
        """Filters that the source lacks stay as they start."""
        bare = not any(key.startswith("detector.") for key in state)
        named = {"detector." * bare + key: value for key, value in state.items()}
        super().transfer(self.front.state_dict(prefix="front.") | named, class_names, source)

    def backbone_parameters(self) -> Iterator[nn.Parameter]:
        """The detector's."""
        return self.detector.backbone_parameters()

    def is_class_weight(self, key: str) -> bool:
        """The detector's."""
        return self.detector.is_class_weight(key.removeprefix("detector."))

    def pad(self, images: Tensor) -> Tensor:
        """The filters take any size, and the detector pads for itself."""
        return images

    def padded_loss(self, images: Tensor, targets: Sequence[Target]) -> dict[str, Tensor]:
        """The detector's losses on the filtered images."""
        return self.detector.loss(self.front(images), targets)

    def padded_predict(self, images: Tensor) -> list[Detections]:
        """What the detector finds in the filtered images."""
        return self.detector.predict(self.front(images))
