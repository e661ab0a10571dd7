"""FCOS with PCW-UDM on every level of its pyramid."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field
from torch import Tensor, nn

from advsynth.models.backbone import FrozenStages
from advsynth.models.detector import InputSize
from advsynth.models.fcos import STRIDES, Fcos
from advsynth.models.pcw.module import PcwUdm
from advsynth.models.pyramid import Width
from advsynth.models.wavelets import TransformName

Few = Annotated[int, Field(ge=1, le=16)]


class PcwFcos(Fcos):
    """The arguments are those of `Fcos` and of `PcwUdm`. With neither branch it is plain FCOS."""

    def __init__(
        self,
        class_names: Sequence[str],
        input_size: InputSize = 640,
        backbone: str = "resnet50",
        width: Width = 256,
        head_convs: Few = 4,
        frozen_stages: FrozenStages = 0,
        freeze_norm: bool = False,
        pgld: bool = True,
        luhd: bool = True,
        transform: TransformName = "dtcwt",
        lista_steps: Few = 3,
        reduction: Few = 4,
        head_norm: bool = True,
    ) -> None:
        super().__init__(class_names, input_size, backbone, width, head_convs, frozen_stages, freeze_norm, head_norm)
        own: dict[str, Any] = {"pgld": pgld, "luhd": luhd, "transform": transform}
        own |= {"lista_steps": lista_steps, "reduction": reduction}
        self.spec |= {"name": "fcos-pcw-udm", **own}
        self.cleaners = nn.ModuleList(PcwUdm(width, **own) if pgld or luhd else nn.Identity() for _ in STRIDES)

    @classmethod
    def spec_over(cls, stored: Mapping[str, Any], spec: Mapping[str, Any]) -> dict[str, Any] | None:
        """It can also start from a plain FCOS."""
        return {**stored, **spec} if stored.get("name") in ("fcos", spec["name"]) else None

    def transfer(self, state: Mapping[str, Tensor], class_names: Sequence[str], source: str) -> None:
        """Modules that the source lacks stay the identity."""
        super().transfer({**self.cleaners.state_dict(prefix="cleaners."), **state}, class_names, source)

    def pyramid(self, images: Tensor) -> list[Tensor]:
        """The five cleaned levels."""
        return [clean(level) for clean, level in zip(self.cleaners, super().pyramid(images), strict=True)]
