"""A few words on a chain of effects, to put under a picture."""

from collections.abc import Iterable, Mapping
from typing import Any

_COMPANIONS = ("Overcast", "WetGround", "SnowCover")
# The full look puts these before rain, but a caption, which may be cut short, starts with the rain.
_WITH_RAIN = ("Haze", "LensDrops")


def weather_caption(effects: Iterable[Mapping[str, Any]], transforms: Iterable[str] = ()) -> str:
    """Such as ``haze 150 m + Blur``, from effect records and transforms. Light and ground are named only when alone."""
    records = list(effects)
    main = [record for record in records if record["effect"] not in _COMPANIONS]
    if any(record["effect"] == "Rain" for record in main):
        main.sort(key=lambda record: record["effect"] in _WITH_RAIN)
    return " + ".join([*map(_words, main or records), *transforms]) or "no weather"


def _words(record: Mapping[str, Any]) -> str:
    name = record["effect"]
    if name == "Haze" and record.get("visibility_m") and not record.get("depth_scale"):
        return f"haze {record['visibility_m']:,.0f} m"
    if name == "Haze":
        return f"haze, beta {record['beta']:.3g}"
    if name in ("Rain", "Snow"):
        return f"{name.lower()} {record['rate_mm_h']:.3g} mm/h"
    return "lens drops" if name == "LensDrops" else str(name)
