"""Labelled haze, rain and snow from labelled clear-weather images."""

from advsynth.errors import AdvsynthError, InputError
from advsynth.scene import Camera, Depth
from advsynth.weather import (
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
    full_look,
)

__version__ = "0.1.0"

__all__ = [
    "AdvsynthError",
    "Camera",
    "Depth",
    "FlatSnow",
    "Haze",
    "InputError",
    "KernelRain",
    "LensDrops",
    "Night",
    "Overcast",
    "Rain",
    "Snow",
    "SnowCover",
    "WetGround",
    "full_look",
]
