"""The sections of a config that are particular to training a detector."""

from dataclasses import fields
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from advsynth.checks import unknown
from advsynth.errors import InputError
from advsynth.models.factory import MODELS
from advsynth.recipes import Recipe, load_recipe
from advsynth.training.config import Amount, ConfigSection, Fraction, Location, TrainConfig

Side = Annotated[int, Field(ge=32, le=8192)]
Zoom = Annotated[float, Field(ge=0.1, le=4)]
# A preset's name, a recipe file, or a recipe written in place.
RecipeSetting = str | dict[str, Any]


class ModelConfig(BaseModel):
    """The detector. Keys other than these are arguments of its class, such as ``backbone``.

    Attributes:
        weights: See `advsynth.models.pretrained.start_detector`.
        backbone_lr_share: The backbone's learning-rate multiplier.
    """

    model_config = ConfigDict(frozen=True, extra="allow")

    name: str = "fcos"
    weights: str = "auto"
    backbone_lr_share: Amount = 1.0

    @model_validator(mode="after")
    def _known(self) -> Self:
        if self.name not in MODELS:
            raise unknown("model", self.name, MODELS)
        for option, key in (("class_names", "data.classes"), ("input_size", "data.size")):
            if option in (self.model_extra or {}):
                raise InputError(f"{option} follows from the data; set {key}")
        return self

    @property
    def spec(self) -> dict[str, Any]:
        """Its name and options, for `advsynth.models.factory`."""
        return {"name": self.name} | {
            key: value for key, value in (self.model_extra or {}).items() if value is not None
        }


class DataConfig(ConfigSection):
    """Which images are learned from and scored, and how each is framed.

    Attributes:
        source: A dataset in any format that `read_dataset` knows.
        split: Its split to learn from.
        conditions: Of a dataset that advsynth wrote, the conditions to learn from; by default all. All are scored.
        classes: The classes to learn; by default all.
        val: Another dataset to validate on.
        val_share: With no `val` and no such split, this fraction of the images is held out. At 0 none is.
        group_by, split_seed: How they are picked; see `advsynth.datasets.splits.assign_splits`.
        size: The long side that images are resized to, in training and in use; or ``native``.
        crop: The side of a random square to learn from; by default the whole resized image.
        crop_on_objects: The fraction of crops that are placed to hold an object.
        zoom: The least and the most that an image is scaled by within that frame.
        flip: The probability of a horizontal flip.
    """

    source: Location | None = None
    split: str = "train"
    conditions: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    val: Location | None = None
    val_share: Annotated[float, Field(ge=0, le=0.9)] = 0.2
    group_by: str | None = None
    split_seed: int = 0
    orientation: str = "auto"
    size: Side | Literal["native"] = 640
    crop: Side | None = None
    crop_on_objects: Fraction = 0.5
    zoom: tuple[Zoom, Zoom] = (0.8, 1.25)
    flip: Fraction = 0.5

    @field_validator("conditions", "classes", mode="before")
    @classmethod
    def _one_name_is_a_list(cls, names: Any) -> Any:
        return [names] if isinstance(names, str | int) else names

    @field_validator("size", mode="wrap")
    @classmethod
    def _pixels_or_native(cls, size: Any, check: ValidatorFunctionWrapHandler) -> Any:
        try:
            return check(size)
        except ValidationError:
            raise InputError(f"give the long side in pixels, from 32 to 8192, or native, not {size!r}") from None

    @field_validator("zoom")
    @classmethod
    def _ordered(cls, zoom: tuple[float, float]) -> tuple[float, float]:
        if zoom[0] > zoom[1]:
            raise InputError(f"write the least first, not {list(zoom)}")
        return zoom

    @property
    def long_side(self) -> int | None:
        """`size` as detectors take it."""
        return None if self.size == "native" else self.size


class WeatherConfig(ConfigSection):
    """Weather that is rendered as training goes, anew each time that an image is seen.

    Attributes:
        recipe: What to render; by default nothing.
        share: The probability that an image gets one of its conditions.
        render: In the loader's ``workers``, or in batches on the training ``device``.
        val_recipe: Validation images are scored as they are and in each condition of this; by default `recipe`.
        depth: Fields of `advsynth.depth.DepthSettings`; a text alone is its ``source``.
    """

    recipe: RecipeSetting | None = None
    share: Fraction = 0.5
    render: Literal["workers", "device"] = "workers"
    val_recipe: RecipeSetting | None = None
    depth: dict[str, Any] = Field(default_factory=dict)

    @field_validator("depth", mode="before")
    @classmethod
    def _depth_fields(cls, depth: Any) -> Any:
        from advsynth.depth import DepthSettings

        depth = {"source": depth} if isinstance(depth, str) else depth
        known = [field.name for field in fields(DepthSettings) if field.name not in ("device", "cache_dir")]
        if isinstance(depth, dict):
            for key in depth.keys() - set(known):
                raise unknown("key", key, known)
            try:
                DepthSettings(**depth)
            except (TypeError, AttributeError):
                raise InputError("camera and object_sizes each map names to numbers") from None
        return depth

    def recipes(self) -> tuple[Recipe | None, Recipe | None]:
        """What is rendered for training, and for validation."""
        learned, scored = (load_recipe(each) if each else None for each in (self.recipe, self.val_recipe))
        return learned, scored or learned


class DetectionConfig(TrainConfig):
    """A config whose task is ``detection``."""

    model: ModelConfig = ModelConfig()
    data: DataConfig = DataConfig()
    weather: WeatherConfig = WeatherConfig()
