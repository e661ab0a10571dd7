"""The settings of the teacher and of its two losses."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from advsynth.errors import InputError
from advsynth.training.config import Amount, ConfigSection, Location
from advsynth.training.detection.config import DetectionConfig, ModelConfig

MODEL = "fcos-pcw-udm"


class TeacherConfig(ConfigSection):
    """Where the teacher comes from, and how much it counts. With both weights at 0 there is no teacher.

    Attributes:
        checkpoint: An FCOS trained on clear images. The student starts from it, unless ``model.weights`` is set.
        clear_share: With no checkpoint, this fraction of the run first trains a plain FCOS on the clear images, and a
            frozen copy of it is then the teacher.
    """

    checkpoint: Location | None = None
    clear_share: Annotated[float, Field(gt=0, lt=1)] = 1 / 3
    spatial_weight: Amount = 0.2
    frequency_weight: Amount = 0.05


class DistillationConfig(DetectionConfig):
    """A config whose task is ``pcw-udm``."""

    model: ModelConfig = ModelConfig(name=MODEL)
    teacher: TeacherConfig = TeacherConfig()

    @model_validator(mode="before")
    @classmethod
    def _named(cls, written: Any) -> Any:
        model = written.get("model") if isinstance(written, dict) else None
        return {**written, "model": {"name": MODEL, **model}} if isinstance(model, dict) else written

    @model_validator(mode="after")
    def _has_modules(self) -> Self:
        if self.model.name != MODEL:
            raise InputError(f"the task pcw-udm trains {MODEL}, not {self.model.name}")
        return self
