"""Checks of values at the edges, with errors that quote the bad value."""

import difflib
import math
from collections.abc import Iterable
from numbers import Integral, Real

from advsynth.errors import InputError


def number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    """Return `value` as a finite float within `low..high`, both included."""
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise InputError(f"{name} must be a number, not {value!r}")
    result = float(value)
    if not (math.isfinite(result) and low <= result <= high):
        bounds = f"between {low:g} and {high:g}" if math.isfinite(high) else f"finite and at least {low:g}"
        raise InputError(f"{name} must be {bounds}, not {result:g}")
    return result


def whole_number(name: str, value: object, low: int, high: int) -> int:
    """Return `value` as an int within `low..high`, both included."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number between {low} and {high}, not {value!r}")
    return int(value)


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    names = {choice.lower(): choice for choice in known}
    close = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f"did you mean {names[close[0]]!r}?" if close else f"choose from {', '.join(names.values())}"
    return InputError(f"unknown {kind} {name!r}; {hint}")
