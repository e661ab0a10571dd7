"""Settings that people write as YAML: strict reading, and errors of one line."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from advsynth.checks import unknown
from advsynth.errors import InputError

FORMAT_VERSION = 1
MAX_BYTES = 1_000_000

S = TypeVar("S", bound=BaseModel)


class Section(BaseModel):
    """A frozen group of settings, in which a misspelt key suggests the right one."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, written: object) -> object:
        if written is None:
            return {}
        if not isinstance(written, dict):
            raise InputError(f"expected keys such as {', '.join(cls.model_fields)}, not {written!r:.80}")
        for key in written:
            if key not in cls.model_fields:
                raise unknown("key", key, cls.model_fields)
        # A key with nothing after it, as when its entries are commented out, is a key left out.
        return {key: value for key, value in written.items() if value is not None}


class _Loader(yaml.SafeLoader):
    """Safe YAML in which no key appears twice, and every key is the text that was typed."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return node


class _Dumper(yaml.SafeDumper):
    """Quotes the text that `_Loader` would read as a number."""


# YAML 1.1 wants a dot and a signed exponent, so that PyYAML alone reads 1e-3 as text.
for _kind in (_Loader, _Dumper):
    _kind.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
    )


def read_yaml(path: Path, kind: str = "recipe") -> object:
    """The plain values in a YAML file."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, too large to be a {kind}")
    try:
        return yaml.load(path.read_bytes(), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not YAML in UTF-8: {str(error).splitlines()[0]}") from None


def write_yaml(values: Mapping[str, Any]) -> str:
    """Text from which `read_yaml` gives the values back."""
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None)


def validated(model: type[S], written: dict[str, Any], origin: str | None, context: object = None) -> S:
    """The checked settings. An error starts with `origin` and the place in it, unless the values came from no text."""
    version = written.get("format_version", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        newer = isinstance(version, int) and version > FORMAT_VERSION
        advice = "a newer file needs a newer advsynth" if newer else "write it as a bare number"
        raise InputError(f"{origin} has format_version {version!r}, and this advsynth reads {FORMAT_VERSION}: {advice}")
    try:
        return model.model_validate(_as_json(written, origin), context=context)
    except ValidationError as error:
        first = error.errors()[0]
        message = str(first["ctx"]["error"]) if first["type"] == "value_error" else first["msg"].lower()
        if first["type"] not in ("value_error", "missing"):
            message += f", not {first['input']!r:.80}"
        place = ".".join(map(str, first["loc"]))
        raise InputError(": ".join(filter(None, (origin, origin and place, message)))) from None


def _as_json(written: dict[str, Any], origin: str | None) -> Any:
    """A private copy in plain values. Its size is watched because YAML aliases can multiply a small file."""
    text = ""
    try:
        for piece in json.JSONEncoder(default=_as_plain).iterencode(written):
            text += piece
            if len(text) > 10 * MAX_BYTES:
                raise ValueError("its aliases make it too large")
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{origin}: {error}" if origin else str(error)) from None
    return json.loads(text)


def _as_plain(value: Any) -> Any:
    if hasattr(value, "to_record"):
        return value.__name__ if isinstance(value, type) else value.to_record()
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{value} is not a number, text, list or mapping; put it in quotes if it is text")
