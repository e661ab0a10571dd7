"""Physical laws, effect values and particle tables. Touches no pixels and no files."""

from advsynth.weather.chains import check_chain, effect_from_record, full_look
from advsynth.weather.effects import (
    EFFECTS,
    CompositeEffect,
    Effect,
    FlatSnow,
    Haze,
    KernelRain,
    LensDrops,
    Night,
    Overcast,
    PixelEffect,
    Rain,
    Snow,
    SnowCover,
    WetGround,
    parameter,
)

__all__ = [
    "EFFECTS",
    "CompositeEffect",
    "Effect",
    "FlatSnow",
    "Haze",
    "KernelRain",
    "LensDrops",
    "Night",
    "Overcast",
    "PixelEffect",
    "Rain",
    "Snow",
    "SnowCover",
    "WetGround",
    "check_chain",
    "effect_from_record",
    "full_look",
    "parameter",
]
