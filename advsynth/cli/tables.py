"""Tables of figures that keep every digit, however narrow the terminal."""

from collections.abc import Mapping, Sequence

from rich.cells import cell_len

from advsynth.cli.console import out


def print_table(header: Sequence[str], groups: Mapping[str, Sequence[Sequence[str]]]) -> None:
    """Print groups of rows, each under its title. A header cell may have two lines."""
    heads = list(zip(*(cell.rpartition("\n")[::2] for cell in header), strict=True))
    indented = {title: [[("  " if title else "") + row[0], *row[1:]] for row in rows] for title, rows in groups.items()}
    every = [*heads, *(row for rows in indented.values() for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*every, strict=True)]

    def line(row: Sequence[str]) -> str:
        first, *rest = ((cell, " " * (width - cell_len(cell))) for cell, width in zip(row, widths, strict=True))
        return "  ".join(["".join(first), *(gap + cell for cell, gap in rest)]).rstrip()

    for head in filter(any, heads):
        out.print(line(head), style="bold")
    for title, rows in indented.items():
        if title:
            out.print(title, style="bold")
        for row in rows:
            out.print(line(row))
