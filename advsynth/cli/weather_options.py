"""The options that `haze`, `rain` and `snow` share, and the recipe that they make of a preset."""

from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Any

from advsynth.cli.options import panel
from advsynth.errors import InputError

if TYPE_CHECKING:
    from advsynth.recipes import Recipe

option = panel("Weather")

AirlightOption = Annotated[
    str | None, option("--airlight", "COLOUR", "Atmospheric light in sRGB: a grey in 0..1, R,G,B, estimate or sample.")
]
PlainOption = Annotated[
    bool, option("--plain", None, "Only the weather itself: no patchiness, overcast light, ground or lens drops.")
]
WindOption = Annotated[float | None, option("--wind", "M/S", "Crosswind, positive to the right.")]
ExposureOption = Annotated[str | None, option("--exposure", "SECONDS", "Shutter time, such as 0.01 or 1/60.")]
GainOption = Annotated[float | None, option("--gain", "FACTOR", "Multiplies the particles' opacity; 1 is physical.")]

_SAMPLED_AIRLIGHT = {"normal": [0.8, 0.05], "min": 0.6, "max": 0.95}


def weather_recipe(preset: str, plain: bool, airlight: str | None, **values: Any) -> "Recipe":
    """The preset named after an effect, with those of the user's values that were given in place of its own."""
    from advsynth import recipes

    return recipes.weather_recipe(preset, plain=plain, **values, airlight=_airlight(airlight))


def falling_recipe(
    preset: str,
    rate: float,
    wind: float | None,
    exposure: str | None,
    gain: float | None,
    airlight: str | None,
    plain: bool,
) -> "Recipe":
    """The recipe of `rain` or `snow`."""
    try:
        exposure_s = None if exposure is None else float(Fraction(exposure.removesuffix("s")))
    except (ValueError, ZeroDivisionError, OverflowError):
        raise InputError(f"--exposure takes seconds, as in 0.01 or 1/60, not {exposure!r}") from None
    return weather_recipe(preset, plain, airlight, rate_mm_h=rate, wind_m_s=wind, exposure_s=exposure_s, gain=gain)


def _airlight(text: str | None) -> Any:
    if text is None or text == "estimate":
        return text
    if text == "sample":
        return _SAMPLED_AIRLIGHT
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        values = []
    if len(values) not in (1, 3) or not all(0 <= value <= 1 for value in values):
        raise InputError(f"--airlight takes a grey in 0..1, R,G,B in 0..1, estimate or sample, not {text!r}")
    return values[0] if len(values) == 1 else values
