"""The page of a stress test: one HTML file with no scripts, which asks for nothing from anywhere."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from advsynth.reports import curves
from advsynth.reports.detections import COLOURS, WORDS

METRIC_NAMES = {"map50": "mAP50", "map50_95": "mAP50-95"}


def stress_page(report: Mapping[str, Any], pictures: Sequence[tuple[bytes, bytes]]) -> str:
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
        "share": "{:.0%}".format,
        "amount": "{:,g}".format,
        "count": "{:,}".format,
        "jpeg": lambda data: f"data:image/jpeg;base64,{base64.b64encode(data).decode()}",
    }
    clear_ap = report["clear"]["ap"]["value"]
    sweeps = report["sweeps"] if clear_ap > 0 else {}
    return environment.get_template("stress.html").render(
        report=report,
        metric=METRIC_NAMES[report["metric"]],
        charts={weather: curves.chart(sweep, clear_ap, report["keep"]) for weather, sweep in sweeps.items()},
        frame=curves,
        failures=list(zip(report["failures"], pictures, strict=True)),
        legend={WORDS[kind]: colour for kind, colour in COLOURS.items()},
    )
