"""The settings that every kind of training shares. Each task adds its own sections in a subclass."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, field_validator, model_validator

from advsynth.errors import InputError
from advsynth.recipes.documents import Section

FORMAT_VERSION = 1  # of configs and results
DEFAULT_EPOCHS = 50

Count = Annotated[int, Field(ge=1, le=10**9)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, le=1)]
# Settled once, so that the config written beside a run means the same from any folder.
Location = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


class ConfigSection(Section):
    """A section of a config. A class or condition named 1 is text, though YAML reads it as a number."""

    model_config = ConfigDict(coerce_numbers_to_str=True)


class OptimizerConfig(ConfigSection):
    """How weights are updated.

    Attributes:
        momentum: SGD's momentum, or the first beta of the others.
        clip_norm: The largest norm that a step's gradient may have; 0 does not clip.
    """

    name: Literal["adamw", "adam", "radam", "sgd"] = "adamw"
    lr: Annotated[Amount, Field(gt=0)] = 2e-4
    weight_decay: Amount = 1e-4
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    clip_norm: Amount = 10.0


class ScheduleConfig(ConfigSection):
    """How long a run is, in `epochs` or in optimiser `steps`, and how the learning rate changes over it.

    Attributes:
        warmup_steps: The rate rises over this many steps, or over a fifth of the run if that is fewer.
        decay: ``step`` divides the rate by ten after 8/12 and again after 11/12 of the run. ``late-linear``
            holds it for the first half.
    """

    epochs: Count | None = None
    steps: Count | None = None
    warmup_steps: Annotated[int, Field(ge=0)] = 500
    decay: Literal["cosine", "linear", "late-linear", "step", "constant"] = "cosine"

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.epochs and self.steps:
            raise InputError("give epochs or steps, not both")
        return self

    def total_steps(self, examples: int, batch_size: int) -> int:
        """The length of a run over this many examples."""
        return self.steps or -(-(self.epochs or DEFAULT_EPOCHS) * examples // batch_size)


class TrainConfig(ConfigSection):
    """What is trained and how. Where it runs (device, precision, workers, processes) is not part of it.

    Attributes:
        name: Names the default output folder.
        batch_size: Examples in one optimiser step, over all passes and processes.
        accumulate: In how many passes each process takes its part of a step; more passes need less memory.
        seeds: One run is made with each.
        validations: How many times a run is scored and saved, at even intervals, the last at its end.
        checkpoint_minutes: The state is also saved after this long.
        compare: Axes by name, each a set of named changes to this config. Every combination is trained.
    """

    format_version: int = FORMAT_VERSION
    task: str
    name: str = ""
    description: str = ""
    batch_size: Annotated[int, Field(ge=1, le=65_536)] = 16
    accumulate: Count = 1
    optimizer: OptimizerConfig = OptimizerConfig()
    schedule: ScheduleConfig = ScheduleConfig()
    seeds: Annotated[tuple[Annotated[int, Field(ge=0, lt=2**63)], ...], Field(min_length=1, max_length=100)] = (0,)
    validations: Annotated[int, Field(ge=1, le=10_000)] = 10
    checkpoint_minutes: Amount = 5.0
    compare: dict[str, Annotated[dict[str, dict[str, Any]], Field(min_length=1)]] = Field(default_factory=dict)

    @field_validator("seeds")
    @classmethod
    def _different_seeds(cls, seeds: tuple[int, ...]) -> tuple[int, ...]:
        if len(set(seeds)) < len(seeds):
            raise InputError("a seed is given twice, which would understate the deviation")
        return seeds

    @field_validator("compare")
    @classmethod
    def _arm_names(cls, axes: dict[str, dict[str, dict[str, Any]]]) -> dict[str, dict[str, dict[str, Any]]]:
        for arms in axes.values():
            for name, changes in arms.items():
                # Each becomes a folder, on a file system that may ignore case.
                if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):
                    raise InputError(f"name an arm with small letters, digits, - and _, not {name!r}")
                if shared := {key.partition(".")[0] for key in changes} & {"task", "seeds", "compare"}:
                    raise InputError(f"every arm has the same {min(shared)}, so {name} cannot set it")
        return axes

    def to_record(self) -> dict[str, Any]:
        """Plain values, defaults included, which `load_config` reads back."""
        return self.model_dump(mode="json", exclude_none=True)


def without_paths(value: Any) -> Any:
    """Plain values with each absolute path cut to its last part, for files that leave this machine."""
    if isinstance(value, dict):
        return {key: without_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_paths(item) for item in value]
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value
