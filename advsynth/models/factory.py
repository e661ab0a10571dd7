"""Every network by name. A new one is a line in `MODELS` and a `spec` attribute that repeats its name and options."""

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from advsynth.checks import unknown
from advsynth.errors import InputError

# Classes are named as text, so that building one family imports no other's library.
MODELS = {
    "fcos": "fcos:Fcos",
    "faster-rcnn": "faster_rcnn:FasterRcnn",
    "rtdetr": "rtdetr:RtDetr",
    **{f"yolov8{size}": "yolo:Yolo" for size in "nsmlx"},
    **{f"yolov9{size}": "yolo:Yolo" for size in "tsmce"},
    **{f"rtdetr-{size}": "yolo:UltralyticsRtDetr" for size in "lx"},
    "fcos-pcw-udm": "pcw:PcwFcos",
    "idp": "idp.detectors:FilteredDetector",
    **{f"idp-yolov9{size}": "idp.detectors:IdpYolo" for size in "tsmce"},
    "dcpdn": "enhancers.dcpdn:Dcpdn",
    "aod-net": "enhancers.aod:AodNet",
    "restorer": "enhancers.restorer:Restorer",
    "dark-channel": "enhancers.dark_channel:DarkChannel",
    "cyclegan": "cyclegan:Generator",
}
# The plain detector that each of these adds modules to, and so can start from.
EXTENDS = {"fcos-pcw-udm": "fcos", **{f"idp-yolov9{size}": f"yolov9{size}" for size in "tsmce"}}


def build_model(spec: Mapping[str, Any]) -> Any:
    """A network with random weights, from its ``name`` and its class's arguments. Nothing is downloaded.

    >>> build_model({"name": "fcos", "class_names": ["car"], "backbone": "resnet18"}).class_names
    ['car']
    """
    model_class, options = resolve(spec)
    return model_class(**options)


def class_named(name: object) -> Any:
    if not isinstance(name, str) or name not in MODELS:
        raise unknown("model", name, MODELS)
    return pkgutil.resolve_name(f"advsynth.models.{MODELS[name]}")


def resolve(spec: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The class that `spec` names, and its arguments checked against that class's type hints.

    A class that serves several names is told which, as its argument ``architecture``.
    """
    name = spec.get("name")
    model_class = class_named(name)
    parameters = _parameters(model_class)
    options: dict[str, Any] = {"architecture": name} if parameters.pop("architecture", None) else {}
    for key, value in spec.items():
        if key == "name":
            continue
        if key not in parameters:
            raise unknown(f"{name} option", key, parameters)
        try:
            options[key] = TypeAdapter(parameters[key].annotation).validate_python(value)
        except ValidationError as error:
            raise InputError(f"{name} option {key}: {error.errors()[0]['msg'].lower()}, not {value!r}") from error
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in options:
            raise InputError(f"{name} needs the option {key}")
    return model_class, options


def _parameters(model_class: Any) -> dict[str, inspect.Parameter]:
    """Its arguments, and its base's if it passes ``**options`` on to that."""
    own = dict(inspect.signature(model_class, eval_str=True).parameters)
    return _parameters(model_class.__base__) | own if own.pop("options", None) else own
