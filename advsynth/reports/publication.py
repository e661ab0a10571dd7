"""What only the publisher of a dataset can state, and Croissant requires: its URL, creators, date and licence."""

import datetime
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from advsynth.errors import InputError

PUBLICATION_FILE = "publication.json"
PUBLICATION_VERSION = 1

_URL = re.compile(r"https?://[^\s/?#<>\"]+[^\s<>\"]*")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class Publication:
    """The fields of `update_card`, which `publication.json` stores. An empty one is not stated."""

    url: str = ""
    creators: tuple[str, ...] = ()
    organizations: tuple[str, ...] = ()
    date_published: str = ""
    license: str = ""

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Check and read values by field name. An unknown name or a bad value is an `InputError`."""
        known = [each.name for each in fields(cls)]
        if unknown := sorted(record.keys() - {"format_version", *known}):
            raise InputError(f"{unknown[0]!r} is not a publication field; use {', '.join(known)}")
        return cls(
            url=_url(record.get("url", "")),
            creators=_names("creator", record.get("creators", ())),
            organizations=_names("organization", record.get("organizations", ())),
            date_published=_date(record.get("date_published", "")),
            license=_line("license", record.get("license", "")),
        )

    def licences(self, of_source: Sequence[tuple[str, str]]) -> Sequence[tuple[str, str]]:
        """Name and URL of each licence of the dataset: the stated one, or else the source's."""
        return [(self.license, self.license if is_url(self.license) else "")] if self.license else of_source

    def missing(self, source_licences: Sequence[tuple[str, str]]) -> dict[str, str]:
        """The required Croissant fields that have no value, each with the option of `advsynth card` that sets it."""
        required = (
            ("url", "--url", self.url),
            ("creator", "--creator", self.creators or self.organizations),
            ("datePublished", "--date-published", self.date_published),
            ("license", "--license", self.licences(source_licences)),
        )
        return {name: option for name, option, value in required if not value}


def is_url(value: str) -> bool:
    """Whether `value` is an http or https address."""
    return bool(_URL.fullmatch(value))


def _line(name: str, value: object) -> str:
    if not isinstance(value, str) or _CONTROL.search(value.strip()):
        raise InputError(f"{name} must be one line of text, not {value!r}")
    return value.strip()


def _names(name: str, values: object) -> tuple[str, ...]:
    lines = (_line(name, each) for each in (values if isinstance(values, list | tuple) else [values]))
    return tuple(dict.fromkeys(filter(None, lines)))


def _url(value: object) -> str:
    url = _line("url", value)
    if url and not is_url(url):
        raise InputError(f"url must be a web address, as in https://example.org/dataset, not {url!r}")
    return url


def _date(value: object) -> str:
    written = f"{value:%Y-%m-%d}" if isinstance(value, datetime.date) else _line("the date published", value)
    try:
        return written and datetime.date.fromisoformat(written).isoformat()
    except ValueError:
        raise InputError(f"the date published must be YYYY-MM-DD, as in 2026-05-01, not {written!r}") from None
