"""The page of a stress test: one HTML file with no scripts, which loads nothing."""

import base64
import math
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from advsynth.reports.detections import COLOURS
from advsynth.reports.formatting import METRIC_NAMES

# The chart of one sweep, in SVG coordinates: relative AP against the weather, which worsens to the right.
WIDTH, HEIGHT = 380, 250
LEFT, RIGHT, TOP, BOTTOM = 42, 344, 22, 208
# The clear point stands apart, since no logarithmic axis holds it.
_CLEAR_X, _FIRST_X, _LAST_X = LEFT + 12, LEFT + 58, RIGHT - 14
_LABEL_GAP = 30


def stress_page(report: Mapping[str, Any], pictures: Sequence[Sequence[bytes]]) -> str:
    """The page for a stress report. `pictures` holds a clear and a weathered JPEG file for each of its failures."""
    environment = Environment(
        loader=PackageLoader("advsynth.reports", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "ap": "{:.3f}".format,
        "percent": "{:.0%}".format,
        "amount": "{:,g}".format,
        "count": "{:,}".format,
        "jpeg": lambda data: f"data:image/jpeg;base64,{base64.b64encode(data).decode()}",
    }
    clear_ap = report["clear"]["ap"]["value"]
    sweeps = report["sweeps"] if clear_ap > 0 else {}
    return environment.get_template("stress.html").render(
        report=report,
        metric=METRIC_NAMES[report["metric"]],
        charts={weather: _chart(sweep, clear_ap, report["keep"]) for weather, sweep in sweeps.items()},
        frame={"WIDTH": WIDTH, "HEIGHT": HEIGHT, "LEFT": LEFT, "RIGHT": RIGHT, "BOTTOM": BOTTOM},
        failures=list(zip(report["failures"], pictures, strict=True)),
        legend=COLOURS,
    )


def _chart(sweep: Mapping[str, Any], clear_ap: float, keep: float) -> dict[str, Any]:
    """The SVG coordinates of one sweep, whose clear AP is above zero, as the template's `curve` draws them."""
    levels, breaking = sweep["levels"], sweep["breaking_point"]
    first, last = math.log(levels[0]["value"]), math.log(levels[-1]["value"])
    highest = max(1.08, *(level["relative"]["value"] for level in levels))
    highest = max(highest, min(1.3, max(level["relative"]["high"] for level in levels)))
    step = 0.25 * 2 ** max(0, math.ceil(math.log2(highest / 1.5)))

    def x(value: float) -> float:
        along = (math.log(value) - first) / (last - first) if last != first else 0.5
        return round(_FIRST_X + along * (_LAST_X - _FIRST_X), 1)

    def y(relative: float) -> float:
        return round(BOTTOM - min(relative / highest, 1) * (BOTTOM - TOP), 1)

    def end_x(end: Mapping[str, Any]) -> float:
        return x(end["value"]) if end["value"] else RIGHT if end["status"] == "not reached" else _CLEAR_X

    ticks: list[tuple[float, str]] = [(_CLEAR_X, "clear")]
    for level in levels:
        if x(level["value"]) - ticks[-1][0] >= _LABEL_GAP:
            ticks.append((x(level["value"]), f"{level['value']:,g}"))
    span = end_x(breaking["interval"]["mildest"]), end_x(breaking["interval"]["harshest"])
    edges = (("high", levels), ("low", levels[::-1]))
    return {
        "rules": [(y(index * step), index * step, index * step * clear_ap) for index in range(int(highest / step) + 1)],
        "ticks": ticks,
        "clear_point": (_CLEAR_X, y(1)),
        "points": [(x(level["value"]), y(level["relative"]["value"]), level) for level in levels],
        "band": [(x(level["value"]), y(level["relative"][edge])) for edge, some in edges for level in some],
        "keep_y": y(keep),
        "breaking_x": x(breaking["value"]) if breaking["value"] else None,
        "breaking_span": span if span[0] < span[1] else None,
    }
