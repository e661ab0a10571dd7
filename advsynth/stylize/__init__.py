"""Learned stylisers, and the check that they left each object in place. Torch is imported only with a styliser."""

import importlib
from typing import TYPE_CHECKING, Any

from advsynth.stylize.structure import INTACT_STRUCTURE, Structure, check_structure

if TYPE_CHECKING:
    from advsynth.stylize.transfer import StyleTransfer
    from advsynth.stylize.translation import CycleGan

__all__ = ["INTACT_STRUCTURE", "STYLIZER_VERSION", "CycleGan", "Structure", "StyleTransfer", "check_structure"]

# Part of resume keys. Raise it with any change to the pixels or scores that this package makes from the same input.
STYLIZER_VERSION = 1

_MODULES = {"CycleGan": "translation", "StyleTransfer": "transfer"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
