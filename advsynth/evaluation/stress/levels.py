"""The weathers that `stress` sweeps, and their levels."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real

from advsynth.checks import number, unknown
from advsynth.errors import InputError
from advsynth.weather import Effect, Haze, Rain, Snow, full_look

MOST_LEVELS = 50


@dataclass(frozen=True, slots=True)
class Axis:
    """What is varied in one weather.

    Attributes:
        parameter: The effect's field.
        direction: 1 if a larger value is worse weather, -1 if a smaller one is.
    """

    effect: type[Effect]
    parameter: str
    quantity: str
    unit: str
    direction: int
    default_levels: tuple[float, ...]

    def severity(self, value: float) -> float:
        """A scale that rises as the weather worsens, on which AP is interpolated: the signed logarithm."""
        return self.direction * math.log(value)

    def value(self, severity: float) -> float:
        """The inverse of `severity`."""
        return math.exp(self.direction * severity)


AXES = {
    "haze": Axis(Haze, "visibility_m", "visibility", "m", -1, (1600, 800, 400, 200, 100, 50, 25)),
    "rain": Axis(Rain, "rate_mm_h", "rain", "mm/h", 1, (1, 5, 10, 25, 50, 100)),
    "snow": Axis(Snow, "rate_mm_h", "snow", "mm/h", 1, (0.1, 0.5, 1, 2.5, 5)),
}

# Levels by weather, or only the weathers; None stands for the default levels.
Sweeps = Mapping[str, Iterable[float] | None] | Iterable[str] | None


@dataclass(frozen=True, slots=True)
class Level:
    """One point of a sweep."""

    weather: str
    value: float

    @property
    def key(self) -> str:
        """Its name in stored results."""
        return f"{self.weather} {self.value!r}"

    def effects(self, plain: bool) -> tuple[Effect, ...]:
        """The bare law, or with the light and ground that go with it."""
        axis = AXES[self.weather]
        law = axis.effect(**{axis.parameter: self.value})
        return (law,) if plain else full_look(law)


def plan_levels(sweeps: Sweeps, required: Mapping[str, float]) -> dict[str, list[Level]]:
    """Each weather's levels, mildest first. A `required` level is added, so that it is measured and not inferred."""
    if sweeps is None or isinstance(sweeps, str):
        sweeps = list(AXES) if sweeps is None else [sweeps]
    asked = dict(sweeps) if isinstance(sweeps, Mapping) else dict.fromkeys(sweeps)
    for weather in (*asked, *required):
        if weather not in AXES:
            raise unknown("weather", weather, AXES)
    plan = {}
    for weather, axis in AXES.items():
        if weather not in asked and weather not in required:
            continue
        given = asked.get(weather)
        values = list(axis.default_levels if given is None else [given] if isinstance(given, Real) else given)
        values += [required[weather]] if weather in required else []
        distinct = {number(f"{axis.quantity} in {axis.unit}", value, 0.01) for value in values}
        if not 1 <= len(distinct) <= MOST_LEVELS:
            raise InputError(f"a sweep takes 1 to {MOST_LEVELS} levels, and {weather} has {len(distinct)}")
        plan[weather] = [Level(weather, value) for value in sorted(distinct, key=axis.severity)]
        for level in plan[weather]:
            level.effects(plain=True)  # The effect checks its own range.
    if not plan:
        raise InputError(f"there is nothing to sweep; choose from {', '.join(AXES)}")
    return plan
