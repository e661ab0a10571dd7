"""Messages, tables and progress bars of every command. Results go to standard output, the rest to standard error."""

import json
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

import typer
from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from advsynth.progress import OnProgress
from advsynth.reports.formatting import counted

if TYPE_CHECKING:
    from advsynth.datasets import Problem

FAULTS_STATUS, ERROR_STATUS, THRESHOLD_STATUS, INTERRUPTED_STATUS = 1, 2, 3, 130

_MOST_NAMED = 10

# Markup is off, so that a class or file name with brackets in it stays text.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def warn(message: str) -> None:
    """Print something that the user should know, though the command goes on."""
    err.print(f"warning: {message}", style="yellow")


def fail(message: str) -> None:
    """Print why the command stops."""
    err.print(f"error: {message}", style="red")


def print_notes(notes: Iterable[str]) -> None:
    """Warn of what an output directory reports, such as edited files that were kept."""
    for note in notes:
        warn(note)


def print_table(header: Sequence[str], groups: Mapping[str, Sequence[Sequence[str]]]) -> None:
    """Print groups of rows, each under its title, uncut however narrow the terminal. A header may have two lines."""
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


def print_json(record: object) -> None:
    """Print what `--json` asks for."""
    typer.echo(json.dumps(record, indent=2))


def print_problems(problems: Iterable["Problem"]) -> None:
    """Print what reading a source repaired or left out."""
    from advsynth.datasets import problem_report

    for line in problem_report(problems):
        err.print(line, style="yellow")


def warn_of_skipped(reasons: Collection[str], listed_in: str | None = None) -> None:
    """Name the images that could not be used. Each reason names its image, and the file `listed_in` has them all."""
    lines = list(reasons)[:_MOST_NAMED]
    if rest := len(reasons) - len(lines):
        lines.append(f"and {rest:,} more" + (f", which {listed_in} lists" if listed_in else ""))
    if lines:
        warn("\n  ".join([f"{counted(len(reasons), 'image')} skipped:", *lines]))


@contextmanager
def progress(*, resumes: bool = False) -> Iterator[OnProgress]:
    """Run a job with a callback that shows one bar, with the time left, for each stage that reports to it.

    What a library or the user's model prints meanwhile goes to standard error, so that it is not among the results.
    """
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn())
    bars = Progress(*columns, TimeRemainingColumn(elapsed_when_finished=True), console=err)
    tasks: dict[str, TaskID] = {}

    def report(stage: str, done: int, total: int) -> None:
        if stage not in tasks:
            bars.start()
            tasks[stage] = bars.add_task(stage, total=total, completed=done)
        bars.update(tasks[stage], completed=done, total=total)

    try:
        with redirect_stdout(sys.stderr):
            try:
                yield report
            finally:
                if tasks:
                    bars.stop()
    except KeyboardInterrupt:
        err.print("Stopped. The same command resumes." if resumes else "Stopped.")
        raise typer.Exit(INTERRUPTED_STATUS) from None
