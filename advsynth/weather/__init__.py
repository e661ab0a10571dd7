"""Laws, effect values and particle tables. Touches no pixels and no files."""

from advsynth.weather.effects import (
    EFFECTS,
    Effect,
    FlatSnow,
    Haze,
    KernelRain,
    LensDrops,
    Night,
    Overcast,
    Rain,
    Snow,
    SnowCover,
    WetGround,
    check_chain,
    effect_from_record,
)
from advsynth.weather.looks import full_look

__all__ = [
    "EFFECTS",
    "Effect",
    "FlatSnow",
    "Haze",
    "KernelRain",
    "LensDrops",
    "Night",
    "Overcast",
    "Rain",
    "Snow",
    "SnowCover",
    "WetGround",
    "check_chain",
    "effect_from_record",
    "full_look",
]
