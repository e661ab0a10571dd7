"""The card's plots: histograms of the values drawn and of the contrast left. Pillow draws them, for speed."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw

from advsynth.reports.drawing import ALARM, INK, MUTED, PAPER, RULE, SERIES, fitted, font
from advsynth.reports.metadata import CONTRAST_BINS, DatasetStats

_PANEL_WIDTH, _PANEL_HEIGHT = 250, 150
_COLUMNS = 4
_MOST_PANELS = 16
_BINS = 21
_LOG_FROM_RATIO = 50


class _Panel(NamedTuple):
    """Stacked bars: each layer is a colour and a count per bin. Ticks are labels by fraction of the axis."""

    title: str
    layers: Sequence[tuple[str, Sequence[int]]]
    ticks: Mapping[float, str]


def parameter_plot(stats: DatasetStats) -> Image.Image | None:
    """Images by the value of each parameter that varies, or else of each effect's first; None with no effects."""
    drawn: dict[tuple[str, str], set[float]] = {}
    for condition in stats.conditions.values():
        for key, counts in condition.values.items():
            drawn.setdefault(key, set()).update(counts)
    keys = [key for key, values in drawn.items() if len(values) > 1]
    keys = keys or list({key[0]: key for key in reversed(drawn)}.values())[::-1]
    # Where there are too many, the weather itself goes before the light and ground that follow from it.
    keys.sort(key=lambda key: key[0] not in ("Haze", "Rain", "Snow"))
    panels = [_histogram(stats, key, min(drawn[key]), max(drawn[key])) for key in keys[:_MOST_PANELS]]
    legend = {name: colour for name, colour in _colours(stats).items() if stats.conditions[name].values}
    return _plot(panels, legend) if panels else None


def visibility_plot(stats: DatasetStats) -> Image.Image | None:
    """Objects by the fraction of their contrast that is left, one panel per condition; None with no objects."""
    panels = []
    for name, colour in _colours(stats).items():
        counts = [stats.conditions[name].contrast[index] for index in range(CONTRAST_BINS)]
        if any(counts):
            layers = [(ALARM, [counts[0]] + [0] * (CONTRAST_BINS - 1)), (colour, [0, *counts[1:]])]
            panels.append(_Panel(name, layers, {0.0: "0", 0.5: "50%", 1.0: "100%"}))
    legend = {f"under {1 / CONTRAST_BINS:.0%} of the contrast left": ALARM}
    return _plot(panels[:_MOST_PANELS], legend) if panels else None


def _colours(stats: DatasetStats) -> dict[str, str]:
    return {name: SERIES[index % len(SERIES)] for index, name in enumerate(stats.conditions)}


def _histogram(stats: DatasetStats, key: tuple[str, str], low: float, high: float) -> _Panel:
    logarithmic = low > 0 and high / low > _LOG_FROM_RATIO
    forward, back = (math.log, math.exp) if logarithmic else (float, float)
    start, span = forward(low), forward(high) - forward(low)
    layers = []
    for name, colour in _colours(stats).items():
        bins = [0] * _BINS
        for value, count in stats.conditions[name].values.get(key, {}).items():
            fraction = (forward(value) - start) / span if span else 0.5
            bins[min(int(fraction * _BINS), _BINS - 1)] += count
        layers.append((colour, bins))
    ticks = {fraction: _short(back(start + fraction * span)) for fraction in ((0.0, 0.5, 1.0) if span else (0.5,))}
    return _Panel(f"{key[0]} {key[1]}{' (log scale)' if logarithmic else ''}", layers, ticks)


def _short(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _plot(panels: Sequence[_Panel], legend: Mapping[str, str]) -> Image.Image:
    rows = math.ceil(len(panels) / _COLUMNS)
    columns = math.ceil(len(panels) / rows)
    width, places = max(columns, 2) * _PANEL_WIDTH, []
    left, top = 12.0, rows * _PANEL_HEIGHT + 4
    for name, colour in legend.items():
        label = fitted(name, 12, width - 60)
        length = font(12).getlength(label) + 32
        if left + length > width:
            left, top = 12.0, top + 20
        places.append((left, top, label, colour))
        left += length
    picture = Image.new("RGB", (width, top + 24), PAPER)
    pen = ImageDraw.Draw(picture)
    for left, top, label, colour in places:
        pen.rectangle((left, top + 2, left + 10, top + 12), fill=colour)
        pen.text((left + 16, top), label, MUTED, font(12))
    for index, panel in enumerate(panels):
        _draw_panel(pen, panel, index % columns * _PANEL_WIDTH, index // columns * _PANEL_HEIGHT)
    return picture


def _draw_panel(pen: ImageDraw.ImageDraw, panel: _Panel, x: int, y: int) -> None:
    left, right, top, bottom = x + 54, x + _PANEL_WIDTH - 18, y + 34, y + _PANEL_HEIGHT - 26
    stacks = list(zip(*(counts for _, counts in panel.layers), strict=True))
    tallest, step = max(sum(stack) for stack in stacks), (right - left) / len(stacks)
    pen.text((left, y + 10), fitted(panel.title, 13, right - left + 14), INK, font(13))
    pen.line((left, top, right, top), RULE)
    pen.text((left - 6, top), f"{tallest:,}", MUTED, font(11), anchor="rm")
    for index, stack in enumerate(stacks):
        base = float(bottom)
        for (colour, _), count in zip(panel.layers, stack, strict=True):
            if count:
                height = count / tallest * (bottom - top)
                edge = left + index * step
                pen.rectangle((edge, min(base - height, bottom - 1), edge + step - 2, base), fill=colour)
                base -= height
    pen.line((left, bottom, right, bottom), MUTED)
    for fraction, label in panel.ticks.items():
        at = left + fraction * (right - left)
        pen.line((at, bottom, at, bottom + 3), MUTED)
        pen.text((at, bottom + 6), label, MUTED, font(11), anchor="mt")
