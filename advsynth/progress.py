"""How long jobs report progress without printing."""

from collections.abc import Callable

# Called with the name of a stage, how many of its items are done, and how many there are.
OnProgress = Callable[[str, int, int], None]


def quiet(stage: str, done: int, total: int) -> None:
    """The default: report to nobody."""
