"""Weather inside training code: an Albumentations transform, a torch Dataset and a module for batches.

Each name is imported when it is first used, so that none brings in a library that only another needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from advsynth.augment.batch import BatchWeather
    from advsynth.augment.dataset import WeatherDataset
    from advsynth.augment.targets import collate
    from advsynth.augment.transform import WeatherTransform

__all__ = ["BatchWeather", "WeatherDataset", "WeatherTransform", "collate"]

_MODULES = {"BatchWeather": "batch", "WeatherDataset": "dataset", "WeatherTransform": "transform", "collate": "targets"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
