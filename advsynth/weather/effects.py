"""Effects: frozen values that say what weather to render. They hold no distributions and no pixels."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from advsynth.checks import number, unknown
from advsynth.errors import InputError
from advsynth.weather import laws

# An sRGB value in 0..1: one grey, or red, green and blue. None is estimated from the image.
Airlight = float | tuple[float, float, float] | None


def _within(default: float | None, low: float, high: float) -> Any:
    return field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True)
class Effect:
    """Base of all effects. Checks each value against the range that its field declares."""

    def __post_init__(self) -> None:
        for name, spec in self.__dataclass_fields__.items():
            value = getattr(self, name)
            if value is None and spec.default is None:
                continue
            label = f"{type(self).__name__} {name}"
            checked = _colour(label, value) if name == "airlight" else number(label, value, *spec.metadata["range"])
            object.__setattr__(self, name, checked)

    def to_record(self) -> dict[str, Any]:
        """Plain values under the effect's name; `effect_from_record` gives the effect back."""
        values = {spec.name: getattr(self, spec.name) for spec in fields(self)}
        return {"effect": type(self).__name__} | {k: list(v) if isinstance(v, tuple) else v for k, v in values.items()}


@dataclass(frozen=True)
class Haze(Effect):
    """Scattering along the ray, ``I = J t + A (1 - t)`` with ``t = exp(-beta l)``.

    Give `beta` or `visibility_m`; the other is filled in. With neither, the visibility is 150 m.

    Attributes:
        beta: Extinction per metre.
        visibility_m: The distance at which 5% of the contrast is left.
        airlight: Colour of the veil. A tinted one makes dust.
        patchiness: How far the density strays from its mean from place to place. Artistic.
        layer_height_m: Height over which ground fog thins by a factor of e; None is uniform.
        depth_scale: Rescale each image's depth to 0..this and ignore its metres, as some papers do.
    """

    beta: float | None = _within(None, 0.0, 30.0)
    visibility_m: float | None = _within(None, 0.09, math.inf)
    airlight: Airlight = None
    patchiness: float = _within(0.0, 0.0, 1.0)
    layer_height_m: float | None = _within(None, 0.1, 1e5)
    depth_scale: float | None = _within(None, 1e-3, 1e5)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.beta is None:
            object.__setattr__(self, "visibility_m", self.visibility_m or 150.0)
            object.__setattr__(self, "beta", laws.beta_from_visibility(self.visibility_m or 150.0))
        elif self.visibility_m is None:
            visibility_m = laws.visibility_from_beta(self.beta)
            object.__setattr__(self, "visibility_m", visibility_m if math.isfinite(visibility_m) else None)
        elif not math.isclose(self.beta, laws.beta_from_visibility(self.visibility_m), rel_tol=1e-3):
            raise InputError(
                f"give Haze beta or visibility_m, not both ({self.beta:g} and {self.visibility_m:g} differ)"
            )

    @property
    def shaped(self) -> bool:
        """Whether its density is anything but the same in every metre."""
        return bool(self.patchiness or self.layer_height_m or self.depth_scale)


@dataclass(frozen=True)
class Rain(Effect):
    """A veil from depth, and streaks from the drops near the camera.

    Attributes:
        rate_mm_h: Rainfall: 5 is moderate, 25 heavy, 100 a cloudburst.
        wind_m_s: Crosswind, positive towards the right of the image.
        exposure_s: Shutter time, which sets the length of a streak.
        gain: Multiplies the opacity of streaks. Artistic: 1 is the physics, which is barely visible.
        airlight: Colour of the veil.
    """

    rate_mm_h: float = _within(25.0, 0.0, 500.0)
    wind_m_s: float = _within(1.0, -30.0, 30.0)
    exposure_s: float = _within(1 / 60, 1e-5, 0.25)
    gain: float = _within(16.0, 0.0, 1000.0)
    airlight: Airlight = None

    @property
    def beta(self) -> float:
        """Extinction per metre."""
        return laws.rain_beta(self.rate_mm_h)


@dataclass(frozen=True)
class Snow(Effect):
    """A veil from depth, and translucent flakes near the camera.

    Attributes:
        rate_mm_h: Snowfall as melted water: under 1 is light, over 2.5 heavy.
        wind_m_s: Crosswind, positive towards the right of the image.
        exposure_s: Shutter time, which sets the motion blur.
        gain: Multiplies the opacity of flakes. Artistic: 1 is the physics.
        airlight: Colour of the veil.
    """

    rate_mm_h: float = _within(2.0, 0.0, 50.0)
    wind_m_s: float = _within(0.5, -30.0, 30.0)
    exposure_s: float = _within(1 / 200, 1e-5, 0.25)
    gain: float = _within(2.0, 0.0, 1000.0)
    airlight: Airlight = None

    @property
    def beta(self) -> float:
        """Extinction per metre."""
        return laws.snow_beta(self.rate_mm_h)


@dataclass(frozen=True)
class KernelRain(Effect):
    """Rain as some papers draw it: sparse noise under a motion-blur kernel, in pixels, with no depth.

    Attributes:
        density: Share of the pixels that start a streak.
        length_px, width_px, angle_deg: The kernel; the angle is from the vertical, positive to the right.
        blur_px: Sigma of a further blur.
        opacity: Peak opacity of a white streak.
    """

    density: float = _within(0.002, 0.0, 0.05)
    length_px: float = _within(20.0, 0.0, 300.0)
    width_px: float = _within(1.0, 0.1, 20.0)
    angle_deg: float = _within(0.0, -90.0, 90.0)
    blur_px: float = _within(0.0, 0.0, 10.0)
    opacity: float = _within(0.5, 0.0, 1.0)


@dataclass(frozen=True)
class FlatSnow(Effect):
    """Snow as some papers draw it: white discs of one size in pixels, on `density` of the pixels, with no depth."""

    density: float = _within(0.002, 0.0, 0.05)
    size_px: float = _within(5.0, 0.5, 50.0)
    opacity: float = _within(0.8, 0.0, 1.0)


@dataclass(frozen=True)
class Overcast(Effect):
    """Cloud: a grey sky, softer shadows and less saturation, from none at 0 to full at 1. Artistic."""

    strength: float = _within(1.0, 0.0, 1.0)


@dataclass(frozen=True)
class WetGround(Effect):
    """Darker ground with blurred reflections, from dry at 0 to streaming at 1. Artistic."""

    wetness: float = _within(0.8, 0.0, 1.0)


@dataclass(frozen=True)
class SnowCover(Effect):
    """Snow lying on what faces up, from none at 0 to a blanket at 1. Never covers a labelled box. Artistic."""

    cover: float = _within(0.7, 0.0, 1.0)


@dataclass(frozen=True)
class LensDrops(Effect):
    """Defocused drops on the glass, each a small inverted view of the scene.

    Attributes:
        count: How many drops.
        size: Their typical diameter, as a share of the image's longer side.
    """

    count: float = _within(12.0, 0.0, 200.0)
    size: float = _within(0.04, 0.005, 0.25)


@dataclass(frozen=True)
class Night(Effect):
    """Dark ambient light, lamps that stay lit and glow in the veil, and sensor noise. Artistic.

    Attributes:
        stops: How many times the ambient light is halved.
        glow: Strength of the glow around lamps.
        noise: Shot noise: variance per unit of linear light.
    """

    stops: float = _within(3.5, 0.0, 10.0)
    glow: float = _within(1.0, 0.0, 4.0)
    noise: float = _within(0.0005, 0.0, 0.05)


EFFECTS: Mapping[str, type[Effect]] = {
    kind.__name__: kind
    for kind in (Haze, Rain, Snow, KernelRain, FlatSnow, Overcast, WetGround, SnowCover, LensDrops, Night)
}


def effect_from_record(record: Mapping[str, Any]) -> Effect:
    """Build an effect from ``{"effect": "Haze", "beta": 0.045}``."""
    values = dict(record)
    name = values.pop("effect", None)
    if name not in EFFECTS:
        raise unknown("effect", name, EFFECTS)
    known = EFFECTS[name].__dataclass_fields__
    for key in values:
        if key not in known:
            raise unknown(f"{name} value", key, known)
    return EFFECTS[name](**values)


def _colour(label: str, value: object) -> Airlight:
    if not isinstance(value, list | tuple | np.ndarray):
        return number(label, value, 0.0, 1.0)
    if len(value) != 3:
        raise InputError(f"{label} must be one grey value or red, green and blue, not {value!r}")
    red, green, blue = (number(label, channel, 0.0, 1.0) for channel in value)
    return red, green, blue


def check_chain(effects: Effect | Iterable[Effect]) -> tuple[Effect, ...]:
    """The effects as a tuple, if they can be rendered together. Their order does not matter."""
    chain = tuple(effects) if isinstance(effects, Iterable) and not isinstance(effects, str) else (effects,)
    checked = []
    for effect in chain:
        if not isinstance(effect, Effect):
            raise InputError(f"expected an effect such as advsynth.Haze(beta=0.045), not {effect!r}")
        checked.append(effect)
    kinds = [type(effect) for effect in checked]
    for kind in (Overcast, WetGround, SnowCover, LensDrops, Night):
        if kinds.count(kind) > 1:
            raise InputError(f"a chain can hold only one {kind.__name__}")
    if sum(isinstance(effect, Haze) and effect.shaped for effect in checked) > 1:
        raise InputError("only one Haze in a chain can have a patchiness, a layer_height_m or a depth_scale")
    return tuple(checked)
