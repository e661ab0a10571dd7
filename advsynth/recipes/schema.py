"""What a recipe may say."""

import itertools
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    field_validator,
    model_validator,
)

from advsynth.errors import InputError
from advsynth.recipes.documents import FORMAT_VERSION, Section
from advsynth.recipes.stylizers import Stylize
from advsynth.recipes.values import EffectSpec
from advsynth.weather import check_chain

MAX_VARIANTS = 1000
# Each holds three files open while the labels are written.
MAX_CONDITIONS = 256
CLEAR = "clear"


def _step(step: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(step.get("transform"), str):
        raise InputError(f"write a step as {{transform: HorizontalFlip, p: 0.5}}, not {step!r}")
    return step


# An Albumentations transform by name, with its arguments. `advsynth.pipeline.augmentation` checks those.
Step = Annotated[dict[str, Any], AfterValidator(_step)]
Share = Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)]
Variants = Annotated[int, Field(strict=True, ge=1, le=MAX_VARIANTS)]
_Link = Annotated[EffectSpec, PlainValidator(EffectSpec.parse), PlainSerializer(lambda spec: spec.record)]


class Condition(Section):
    """One kind of weather. With no effects, steps or styliser it is the clear photograph.

    Attributes:
        effects: The chain, whose values are drawn for each image.
        plain: Render only these effects, without the light and ground that `advsynth.full_look` adds.
        share: Its weight in a mix, and in a dataloader.
        before, after: Albumentations steps for this condition alone.
        stylize: A learned styliser, which runs just before the effects.
    """

    effects: tuple[_Link, ...] = ()
    plain: bool = False
    share: Share = 1.0
    before: tuple[Step, ...] = ()
    after: tuple[Step, ...] = ()
    stylize: Stylize | None = None

    @field_validator("effects")
    @classmethod
    def _can_be_rendered(cls, effects: tuple[EffectSpec, ...]) -> tuple[EffectSpec, ...]:
        # Values that are each in range may still contradict one another, as beta and visibility_m can.
        for u in (0.0, 0.3, 1.0):
            check_chain([spec.draw(itertools.repeat(u).__next__) for spec in effects])
        return effects

    @property
    def varies(self) -> bool:
        """Whether it has effects or a style to draw."""
        return bool(self.effects or (self.stylize and self.stylize.takes("styles")))


class Copy(Section):
    """Extra images: `steps` applied to a `share` of each split's photographs, before any condition."""

    share: Annotated[Share, Field(le=1)] = 1.0
    steps: Annotated[tuple[Step, ...], Field(min_length=1)]


class Augment(Section):
    """Albumentations steps around the weather of every condition, and extra augmented copies by name."""

    before: tuple[Step, ...] = ()
    after: tuple[Step, ...] = ()
    copies: dict[str, Copy] = Field(default_factory=dict)

    @field_validator("copies")
    @classmethod
    def _copy_names(cls, copies: dict[str, Copy]) -> dict[str, Copy]:
        _check_names("copy", copies, "_", reserved=("original",))
        return copies


class Recipe(Section):
    """Which weather to make, how much of it, and how to split it.

    Attributes:
        blend: Mix the veil in ``linear`` light, or in ``srgb`` codes as the papers do.
        variants: How many times each image is drawn in each condition or, in a mix, in all.
        mix: Give each variant one condition, by share, in place of every condition.
        clear_copies: Also write every image without weather, as the condition ``clear``.
        layers: Always write the ground-truth layers.
        splits: Weights of new splits, for photographs that the source has not put in one.
        group_by: What keeps photographs together in new splits.
    """

    format_version: int = FORMAT_VERSION
    name: str = "custom"
    description: str = ""
    blend: Literal["linear", "srgb"] = "linear"
    variants: Variants = 1
    mix: bool = False
    clear_copies: bool = False
    layers: bool = False
    splits: dict[str, Share] = Field(default_factory=dict)
    group_by: str | None = None
    conditions: Annotated[dict[str, Condition], Field(min_length=1)]
    augment: Augment = Field(default_factory=Augment)

    @field_validator("conditions")
    @classmethod
    def _condition_names(cls, conditions: dict[str, Condition]) -> dict[str, Condition]:
        # Ultralytics swaps a folder named images for labels, and the card's default config holds every condition.
        _check_names("condition", conditions, "_.-", reserved=("images", "default"))
        if len(conditions) > MAX_CONDITIONS:
            raise InputError(f"a recipe can have at most {MAX_CONDITIONS} conditions, not {len(conditions)}")
        if not any(condition.share for condition in conditions.values()):
            raise InputError("at least one condition needs a share above 0")
        return conditions

    @field_validator("splits")
    @classmethod
    def _split_names(cls, splits: dict[str, float]) -> dict[str, float]:
        _check_names("split", splits, "_", reserved=("all", "images"))
        if splits and not any(splits.values()):
            raise InputError("at least one split needs a share above 0")
        return splits

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.clear_copies and CLEAR in map(str.lower, self.conditions):
            raise InputError("clear_copies adds a condition named clear, and the recipe has one already")
        return self

    @property
    def output_conditions(self) -> dict[str, Condition]:
        """The conditions of a written dataset: the recipe's own, after the clear copies."""
        return {CLEAR: Condition()} | self.conditions if self.clear_copies else self.conditions

    def steps(self, condition: str) -> tuple[tuple[Step, ...], tuple[Step, ...]]:
        """The Albumentations steps to run before and after the weather of a condition."""
        own = self.output_conditions[condition]
        return self.augment.before + own.before, own.after + self.augment.after

    def to_record(self) -> dict[str, Any]:
        """Plain values, without those left at their defaults; `load_recipe` gives the recipe back."""
        head = {"format_version": self.format_version, "name": self.name}
        return head | self.model_dump(mode="json", exclude_defaults=True)


def _check_names(kind: str, names: Iterable[str], marks: str, reserved: tuple[str, ...]) -> None:
    """These names become folders and files, on file systems that may ignore case."""
    seen = set()
    for name in names:
        if not re.fullmatch(f"[A-Za-z0-9]([A-Za-z0-9{marks}]{{0,62}}[A-Za-z0-9])?", name):
            raise InputError(f"name a {kind} with up to 64 letters and digits, with {marks} between them, not {name!r}")
        if name.lower() in reserved:
            raise InputError(f"a {kind} cannot be named {name!r}")
        if name.lower() in seen:
            raise InputError(f"two {kind} names differ only in case: {name!r}")
        seen.add(name.lower())
