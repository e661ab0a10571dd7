"""The sections of a config that are particular to training an enhancer."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from advsynth.errors import InputError
from advsynth.training.config import Amount, ConfigSection, Count, Fraction, Location, TrainConfig
from advsynth.training.detection.config import DataConfig, WeatherConfig, Zoom


class EnhancerConfig(BaseModel):
    """The network. Keys other than these are arguments of its class, such as ``width``.

    Attributes:
        weights: ``none``, or a checkpoint of the same network to go on from.
    """

    model_config = ConfigDict(frozen=True, extra="allow")

    name: Literal["dcpdn", "aod-net", "restorer"] = "restorer"
    weights: str = "none"

    @model_validator(mode="after")
    def _not_derived(self) -> Self:
        for option, origin in (("input_size", "data.size"), ("blend", "the recipe that made the haze")):
            if option in (self.model_extra or {}):
                raise InputError(f"{option} follows from {origin}")
        return self

    @property
    def options(self) -> dict[str, Any]:
        """The arguments of its class."""
        return {key: value for key, value in (self.model_extra or {}).items() if value is not None}


class PairedDataConfig(DataConfig):
    """As for a detector, but labels are not needed.

    Attributes:
        clear: Clear images with the same names as the adverse ones, for pairs that advsynth did not write.
    """

    clear: Location | None = None
    zoom: tuple[Zoom, Zoom] = (1.0, 1.25)


class PairedWeatherConfig(WeatherConfig):
    """As for a detector, but by default every image gets weather, and it is always rendered in the workers."""

    share: Fraction = 1.0
    render: Literal["workers"] = "workers"


class DcpdnConfig(ConfigSection):
    """How DCPDN is trained. The weights are the paper's.

    Attributes:
        apart_share: For this fraction of the run the two networks learn each from its own map; then together.
        edge_weights: For the ResNet-18 of the feature term: ``auto``, ``none``, a hub id or a model folder.
    """

    apart_share: Fraction = 0.5
    l2_weight: Amount = 1.0
    gradient_weight: Amount = 0.5
    feature_weight: Amount = 0.8
    adversarial_weight: Amount = 0.25
    edge_weights: str = "auto"
    discriminator_width: Count = 64


class EnhancementConfig(TrainConfig):
    """A config whose task is ``enhancement``.

    Attributes:
        pixel_loss: What AOD-Net and the restorer lower.
    """

    model: EnhancerConfig = EnhancerConfig()
    data: PairedDataConfig = PairedDataConfig()
    weather: PairedWeatherConfig = PairedWeatherConfig()
    pixel_loss: Literal["l1", "mse"] = "l1"
    dcpdn: DcpdnConfig = DcpdnConfig()
