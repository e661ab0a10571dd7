"""Where things go in the chart of one sweep: the share of clear AP against the weather, which worsens to the right."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

WIDTH, HEIGHT = 380, 250
LEFT, RIGHT, TOP, BOTTOM = 42, 344, 22, 208

# The clear point stands apart, since no logarithmic axis holds it.
_CLEAR_X, _FIRST_X, _LAST_X = LEFT + 12, LEFT + 58, RIGHT - 14
_LABEL_GAP = 30


@dataclass(frozen=True, slots=True)
class Chart:
    """SVG coordinates.

    Attributes:
        rules: Each horizontal line's y, its share of clear AP, and the AP that this is.
        ticks: The x and the text of each label on the weather's axis.
        points: The x, the y and the record of each level.
        band: The outline of the interval around the curve.
        keep_y: The height of the share that must be kept.
        breaking_x: Where the curve falls through it, if it does.
        breaking_span: The interval of that point, cut to the chart.
    """

    rules: list[tuple[float, float, float]]
    ticks: list[tuple[float, str]]
    clear: tuple[float, float]
    points: list[tuple[float, float, Mapping[str, Any]]]
    band: list[tuple[float, float]]
    keep_y: float
    breaking_x: float | None
    breaking_span: tuple[float, float] | None


def chart(sweep: Mapping[str, Any], clear_ap: float, keep: float) -> Chart:
    """Lay out one sweep of a stress report, whose clear AP is above zero."""
    levels, breaking = sweep["levels"], sweep["breaking_point"]
    first, last = math.log(levels[0]["value"]), math.log(levels[-1]["value"])
    highest = max(1.08, *(level["relative"]["value"] for level in levels))
    highest = max(highest, min(1.3, max(level["relative"]["high"] for level in levels)))
    step = 0.25 * 2 ** max(0, math.ceil(math.log2(highest / 1.5)))

    def x(value: float) -> float:
        along = (math.log(value) - first) / (last - first) if last != first else 0.5
        return round(_FIRST_X + along * (_LAST_X - _FIRST_X), 1)

    def y(share: float) -> float:
        return round(BOTTOM - min(share / highest, 1) * (BOTTOM - TOP), 1)

    def end_x(end: Mapping[str, Any]) -> float:
        return x(end["value"]) if end["value"] else RIGHT if end["status"] == "not reached" else _CLEAR_X

    ticks: list[tuple[float, str]] = [(_CLEAR_X, "clear")]
    for level in levels:
        if x(level["value"]) - ticks[-1][0] >= _LABEL_GAP:
            ticks.append((x(level["value"]), f"{level['value']:,g}"))
    span = end_x(breaking["interval"]["mildest"]), end_x(breaking["interval"]["harshest"])
    edges = (("high", levels), ("low", levels[::-1]))
    return Chart(
        rules=[(y(index * step), index * step, index * step * clear_ap) for index in range(int(highest / step) + 1)],
        ticks=ticks,
        clear=(_CLEAR_X, y(1)),
        points=[(x(level["value"]), y(level["relative"]["value"]), level) for level in levels],
        band=[(x(level["value"]), y(level["relative"][edge])) for edge, some in edges for level in some],
        keep_y=y(keep),
        breaking_x=x(breaking["value"]) if breaking["value"] else None,
        breaking_span=span if span[0] < span[1] else None,
    )
