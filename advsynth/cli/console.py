"""Messages and progress bars, alike for every command. Results go to standard output, the rest to standard error."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from advsynth.progress import OnProgress

# Markup is off, so that a class or file name with brackets in it stays text.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def warn(message: str) -> None:
    """Print something that the user should know, though the command goes on."""
    err.print(f"warning: {message}", style="yellow")


def fail(message: str) -> None:
    """Print why the command stops."""
    err.print(f"error: {message}", style="red")


@contextmanager
def progress() -> Iterator[OnProgress]:
    """Yield a callback that shows one bar, with the time left, for each stage that reports to it."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn())
    with Progress(*columns, TimeRemainingColumn(elapsed_when_finished=True), console=err) as bars:
        tasks: dict[str, TaskID] = {}

        def report(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=total, completed=done)
            bars.update(tasks[stage], completed=done, total=total)

        yield report
