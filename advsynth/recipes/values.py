"""An effect as a recipe states it: each value is fixed or drawn from a distribution."""

import bisect
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Self

from advsynth.checks import number, unknown
from advsynth.errors import InputError
from advsynth.weather import EFFECTS, Effect, effect_from_record

# Turns a uniform number in 0..1 into a value. One number for each value keeps the draws of the others in place
# when one of them is pinned.
Quantile = Callable[[float], Any]

_OPTIONS = {"uniform": (), "log_uniform": (), "normal": ("min", "max"), "choice": ("weights",)}
_FRACTION = re.compile(r"\s*(\d+\.?\d*)\s*/\s*([1-9]\d*\.?\d*)\s*")


@dataclass(frozen=True)
class _Between:
    """Uniform between two numbers, or along the line between two colours."""

    low: Any
    high: Any

    def __call__(self, u: float) -> Any:
        if isinstance(self.low, tuple):
            return tuple(low + u * (high - low) for low, high in zip(self.low, self.high, strict=True))
        return self.low + u * (self.high - self.low)


@dataclass(frozen=True)
class _LogUniform:
    low: float
    high: float

    def __call__(self, u: float) -> float:
        return min(self.low * (self.high / self.low) ** u, self.high)


@dataclass(frozen=True)
class _Normal:
    """Truncated, not clipped: no probability piles up at the bounds."""

    law: NormalDist
    low: float
    high: float

    def __call__(self, u: float) -> float:
        below, above = self.law.cdf(self.low), self.law.cdf(self.high)
        share = min(max(below + u * (above - below), 1e-15), 1 - 1e-15)
        return min(max(self.law.inv_cdf(share), self.low), self.high)


@dataclass(frozen=True)
class _Choice:
    values: tuple[Any, ...]
    weights: tuple[float, ...]

    def __call__(self, u: float) -> Any:
        return self.values[weighted_index(self.weights, u)]


def weighted_index(weights: Sequence[float], u: float) -> int:
    """The index that a uniform number in 0..1 picks, each with a chance in proportion to its weight."""
    edges = list(itertools.accumulate(weights))
    return min(bisect.bisect_right(edges, u * edges[-1]), len(edges) - 1)


@dataclass(frozen=True)
class EffectSpec:
    """One link of a condition's chain.

    Attributes:
        record: As written, such as ``{"effect": "Haze", "beta": {"uniform": [0.01, 0.05]}}``.
        quantiles: For each value that is given, how to draw it.
    """

    record: dict[str, Any]
    quantiles: dict[str, Quantile]

    @classmethod
    def parse(cls, written: object) -> Self:
        """Check every value that could be drawn against the effect's own ranges."""
        record = {"effect": written} if isinstance(written, str) else written
        if not isinstance(record, Mapping) or not isinstance(record.get("effect"), str):
            raise InputError(f"write an effect as {{effect: Haze, visibility_m: 150}}, not {written!r}")
        name = record["effect"]
        if name not in EFFECTS:
            raise unknown("effect", name, EFFECTS)
        values = {key: value for key, value in record.items() if key != "effect"}
        for key in values:
            if key not in EFFECTS[name].__dataclass_fields__:
                raise unknown(f"{name} value", key, EFFECTS[name].__dataclass_fields__)
        return cls(dict(record), {key: _quantile(name, key, value) for key, value in values.items()})

    @property
    def name(self) -> str:
        """The name of the effect's class."""
        return self.record["effect"]

    def draw(self, uniform: Callable[[], float]) -> Effect:
        """A frozen effect, given a source of uniform numbers in 0..1."""
        kind = EFFECTS[self.name]
        numbers = {key: uniform() for key in kind.__dataclass_fields__}
        return kind(**{key: quantile(numbers[key]) for key, quantile in self.quantiles.items()})


def _quantile(effect: str, key: str, written: object) -> Quantile:
    label = f"{effect} {key}"
    if not isinstance(written, Mapping):
        if isinstance(written, list) and len(written) == 2:
            raise InputError(f"{label} is a list; to draw from a range, write {{uniform: {written}}}")
        return _Choice((_checked(effect, key, written),), (1.0,))
    kind = _kind(label, written)
    given = written[kind]
    if kind == "choice":
        return _choice(effect, key, given, written.get("weights"))
    if not isinstance(given, list) or len(given) != 2 or None in given or "estimate" in given:
        expected = "mean, standard deviation" if kind == "normal" else "low, high"
        raise InputError(f"{label}: {kind} takes [{expected}], not {given!r}")
    if kind == "normal":
        return _normal(effect, key, given, written)
    low, high = (_checked(effect, key, end) for end in given)
    if kind == "uniform" and isinstance(low, tuple) and isinstance(high, tuple):
        return _Between(low, high)
    if number(label, low) > number(label, high):
        raise InputError(f"{label}: {kind} takes [low, high], but {low:g} is above {high:g}")
    if kind == "log_uniform" and low <= 0:
        raise InputError(f"{label}: log_uniform needs bounds above 0, not {low:g}")
    return _Between(low, high) if kind == "uniform" else _LogUniform(low, high)


def _kind(label: str, written: Mapping[str, Any]) -> str:
    known = [*_OPTIONS, *itertools.chain.from_iterable(_OPTIONS.values())]
    for key in written:
        if key not in known:
            raise unknown(f"distribution of {label}:", key, known)
    kinds = [kind for kind in _OPTIONS if kind in written]
    if len(kinds) != 1:
        raise InputError(f"{label} needs exactly one of {', '.join(_OPTIONS)}")
    for key in written:
        if key not in (kinds[0], *_OPTIONS[kinds[0]]):
            raise InputError(f"{label}: {key} does not go with {kinds[0]}")
    return kinds[0]


def _choice(effect: str, key: str, values: object, weights: object) -> _Choice:
    label = f"{effect} {key}"
    if not isinstance(values, list) or not values:
        raise InputError(f"{label}: choice takes a list of values, not {values!r}")
    if weights is None:
        weights = [1.0] * len(values)
    if not isinstance(weights, list) or len(weights) != len(values):
        raise InputError(f"{label} needs one weight for each of its {len(values)} choices, not {weights!r}")
    checked_weights = tuple(number(f"a weight of {label}", weight, 0.0) for weight in weights)
    if not any(checked_weights):
        raise InputError(f"{label} needs a weight above 0")
    return _Choice(tuple(_checked(effect, key, value) for value in values), checked_weights)


def _normal(effect: str, key: str, given: list[Any], written: Mapping[str, Any]) -> _Normal:
    label = f"{effect} {key}"
    # A colour declares no range of its own.
    low, high = EFFECTS[effect].__dataclass_fields__[key].metadata.get("range", (0.0, 1.0))
    low, high = (
        number(f"the {end} of {label}", _plain(key, written[end]), low, high) if end in written else limit
        for end, limit in (("min", low), ("max", high))
    )
    if not low < high:
        raise InputError(f"{label}: min must be below max, not {low:g} and {high:g}")
    mean = number(f"the mean of {label}", _plain(key, given[0]), low, high)
    spread = number(f"the standard deviation of {label}", _plain(key, given[1]), 1e-12, math.inf)
    return _Normal(NormalDist(mean, spread), low, high)


def _checked(effect: str, key: str, written: object) -> Any:
    value = _plain(key, written)
    built = effect_from_record({"effect": effect, key: value})
    return None if value is None else getattr(built, key)


def _plain(key: str, written: object) -> object:
    if key == "airlight" and written == "estimate":
        return None
    # Shutter times are known as fractions.
    fraction = _FRACTION.fullmatch(written) if isinstance(written, str) else None
    return float(fraction[1]) / float(fraction[2]) if fraction else written
