"""Markdown in which users' text stays text."""

import html
import re
from collections.abc import Iterable, Sequence

# An underscore inside a word means nothing to Markdown, so names such as traffic_light stay readable.
_SPECIAL = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")


def text(value: object) -> str:
    """`value` on one line, with nothing left in it that Markdown or HTML would act on."""
    line = " ".join(re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]", " ", str(value)).split())
    return html.escape(_SPECIAL.sub(r"\\\g<0>", line), quote=False)


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """A table with every cell escaped. Columns of integers are set to the right."""
    body = list(rows)
    rule = ["--:" if body and isinstance(body[0][column], int) else "---" for column in range(len(header))]
    cells = [[f"{cell:,}" if isinstance(cell, int) else text(cell) for cell in row] for row in (header, *body)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (cells[0], rule, *cells[1:]))


def code(source: str, language: str) -> str:
    """A fenced block that `source` cannot close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", source))])
    return f"{fence}{language}\n{source}\n{fence}"
