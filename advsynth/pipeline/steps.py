"""From a recipe's steps to Albumentations transforms, refusing what Albumentations would ignore with a warning."""

import inspect
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from advsynth.checks import number, unknown
from advsynth.errors import InputError
from advsynth.offline import silence
from advsynth.pipeline.mosaic import Mosaic

silence("albumentations")

import albumentations as A  # noqa: E402

_GROUPS = ("Compose", "Sequential", "OneOf", "OneOrOther", "SomeOf", "RandomOrder")
_NOT_IMAGES = "its result is not an 8-bit image; apply it in your training code"
_REFUSED = {
    **dict.fromkeys(("Normalize", "ToFloat", "FromFloat", "ToTensorV2", "ToTensor3D"), _NOT_IMAGES),
    **dict.fromkeys(("TextImage", "OverlayElements"), "it needs data for each image, which a dataset does not hold"),
    "Lambda": "it needs Python code",
    "ReplayCompose": "every sample already replays from its seed",
}
_RENAMED_TRANSFORMS = {
    "Flip": "HorizontalFlip or VerticalFlip",
    "Cutout": "CoarseDropout",
    "JpegCompression": "ImageCompression",
    "RandomBrightness": "RandomBrightnessContrast",
    "RandomContrast": "RandomBrightnessContrast",
}
# The version 1 names of arguments that are no longer spelt alike.
_EARLIER_ARGUMENTS = {
    "p": ["always_apply"],
    "std_range": ["var_limit"],
    "mean_range": ["mean"],
    "fill": ["value", "cval", "pad_val", "fill_value"],
    "border_mode": ["mode", "pad_mode"],
    "size": ["height", "width"],
    "num_holes_range": ["min_holes", "max_holes"],
    "hole_height_range": ["min_height", "max_height"],
    "hole_width_range": ["min_width", "max_width"],
}


@dataclass(frozen=True, slots=True)
class StepGroup:
    """One of Albumentations' containers, by name. The pipeline runs these itself, to keep labels whole."""

    kind: str
    members: tuple[Any, ...]
    p: float
    n: int = 1
    replace: bool = False


def build(step: Any) -> Any:
    """A `StepGroup`, a `Mosaic` or an Albumentations transform, from a recipe's step or an Albumentations object."""
    if isinstance(step, Mapping):
        step = _from_values(dict(step))
    name = type(step).__name__
    if name in _REFUSED:
        raise InputError(f"{name} cannot be a step: {_REFUSED[name]}")
    if name in _GROUPS:
        members = tuple(build(member) for member in step.transforms)
        return StepGroup(name, members, step.p, getattr(step, "n", 1), getattr(step, "replace", False))
    if isinstance(step, A.Mosaic):
        return Mosaic(step.center_range, step.target_size, step.p)
    if isinstance(step, A.Transform3D):
        raise InputError(f"{name} cannot be a step: it is for volumes")
    if not isinstance(step, StepGroup | Mosaic | A.BasicTransform | A.SelectiveChannelTransform):
        raise InputError(f"a step is an Albumentations transform, or its name and arguments, not {step!r}")
    for argument in getattr(step, "invalid_args", ()):
        raise _unknown_argument(name, argument, type(step))
    return step


def leaves(step: Any) -> Iterator[Any]:
    """Every transform in a step, through its groups."""
    if isinstance(step, StepGroup):
        for member in step.members:
            yield from leaves(member)
    else:
        yield step


@cache
def _kinds() -> dict[str, type]:
    bases = (A.BasicTransform, A.BaseCompose)
    found = {name: kind for name, kind in vars(A).items() if isinstance(kind, type) and issubclass(kind, bases)}
    abstract = ("BasicTransform", "BaseCompose", "DualTransform", "ImageOnlyTransform", "Transform3D")
    return {name: kind for name, kind in found.items() if name not in abstract} | {"Mosaic": Mosaic}


def _from_values(values: dict[str, Any]) -> Any:
    name = str(values.pop("transform", None))
    if name in _REFUSED:
        raise InputError(f"{name} cannot be a step: {_REFUSED[name]}")
    if name in _RENAMED_TRANSFORMS:
        raise InputError(f"{name} is from Albumentations 1; did you mean {_RENAMED_TRANSFORMS[name]}?")
    if name not in _kinds():
        raise unknown("transform", name, _kinds())
    kind = _kinds()[name]
    for argument in values:
        if argument not in _arguments(kind):
            raise _unknown_argument(name, argument, kind)
    if name in _GROUPS:
        return _group(name, values)
    if kind is A.SelectiveChannelTransform:
        values["transforms"] = _members(name, values)
        if not all(isinstance(member, A.ImageOnlyTransform) for member in values["transforms"]):
            raise InputError(f"{name} takes only transforms that move no pixels")
    try:
        with warnings.catch_warnings():
            # Albumentations answers some bad values with a warning and its defaults.
            warnings.simplefilter("ignore")
            strict = {"strict": True} if "InitSchema" in vars(kind) else {}
            return kind(**values, **strict)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name}: {_first_complaint(error)}") from error


def _arguments(kind: type) -> list[str]:
    if kind.__name__ in _GROUPS:
        return ["transforms", "p", *(("n", "replace") if issubclass(kind, A.SomeOf) else ())]
    return list(inspect.signature(kind).parameters)


def _unknown_argument(name: str, argument: str, kind: type) -> InputError:
    known = _arguments(kind)
    stem = argument.removesuffix("_lower").removesuffix("_upper").removesuffix("_min").removesuffix("_max")
    renamed = (name for name, earlier in _EARLIER_ARGUMENTS.items() if argument in earlier)
    for successor in (*renamed, f"{stem}_range", f"{stem}_limit"):
        if successor in known:
            return InputError(f"{name} has no argument {argument!r} in Albumentations 2; did you mean {successor!r}?")
    return unknown(f"{name} argument", argument, known)


def _members(name: str, values: Mapping[str, Any]) -> tuple[Any, ...]:
    if not isinstance(values.get("transforms"), list | tuple) or not values["transforms"]:
        raise InputError(f"{name} needs a list of steps under 'transforms'")
    return tuple(build(member) for member in values["transforms"])


def _group(name: str, values: Mapping[str, Any]) -> StepGroup:
    members = _members(name, values)
    p = number(f"{name} p", values.get("p", inspect.signature(_kinds()[name]).parameters["p"].default), 0, 1)
    repeats = bool(values.get("replace"))
    count = int(number(f"{name} n", values.get("n", 1), 0, 100 if repeats else len(members)))
    if name == "OneOf" and not any(member.p for member in members):
        raise InputError("OneOf needs a step whose p is above 0")
    return StepGroup(name, members, p, count, repeats)


def _first_complaint(error: BaseException) -> str:
    if complaints := getattr(error.__cause__, "errors", None):
        first = complaints()[0]
        return ": ".join([*map(str, first["loc"][:1]), first["msg"].removeprefix("Value error, ")])
    return " ".join(str(error).split())
