"""What the loop needs to know about a kind of training. Detection is one; `loading.TASKS` lists them all."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from advsynth.progress import OnProgress

# Validation metrics by group, then by name. The group `OVERALL` holds every image.
MetricsByGroup = dict[str, dict[str, float]]
OVERALL = "all"


class Examples(Protocol):
    """The training data. It is pickled into loader workers, so it holds no network."""

    def __len__(self) -> int:
        """How many examples make an epoch."""

    def load(self, index: int, epoch: int) -> Any:
        """One example, a function of its arguments alone. An `InputError` is reported, and the next one serves."""

    def collate(self, examples: Sequence[Any]) -> dict[str, Any]:
        """A batch, whose tensors the loop moves to the device. Keep images uint8: they cross four times quicker."""


@dataclass(frozen=True, slots=True)
class RunContext:
    """Where one run takes place, and who hears of it.

    Attributes:
        folder: The run's own folder. It exists once training begins, not while the task is built.
        workers: How many loader processes may be used.
        on_message: Takes a line for the user; lines that begin with ``warning:`` need attention.
    """

    seed: int
    device: torch.device
    folder: Path
    workers: int
    on_progress: OnProgress
    on_message: Callable[[str], None]


class Task(nn.Module):
    """Networks, data and losses. It is built as ``Task(config, context)``, after torch is seeded.

    Everything that must outlive a kill belongs in its `state_dict`: discriminators and teachers as submodules,
    counters and pools as buffers. Random draws come from torch, which the loop seeds anew at each step.

    Attributes:
        model: The network that is handed to the user. It has a `spec`; see `advsynth.models.factory`.
        examples: The training data.
        fingerprint: A hash of the inputs that the config only names. A run resumes only if it is unchanged.
        about: Plain values for the results and the checkpoint, such as the starting weights and the image counts.
            Arms are compared only if their ``val_digest`` is the same.
        headline: The validation metric that picks the best checkpoint; higher is better.
        skipped: Why each image that the task itself had to leave out could not be used.
    """

    model: nn.Module
    examples: Examples
    fingerprint: str
    about: dict[str, Any]
    headline: str
    skipped: list[str]

    def describe(self) -> str:
        """One line on what is about to be trained, from what and on what."""
        raise NotImplementedError

    def learners(self) -> dict[str, list[tuple[Iterator[nn.Parameter], float]]]:
        """For each optimiser by name: groups of parameters, each with its learning-rate multiplier."""
        raise NotImplementedError

    def losses(self, batch: dict[str, Any], done: float) -> Iterator[tuple[str, dict[str, Tensor]]]:
        """Yield the name of an optimiser and the named losses that it lowers, for each that learns from this batch.

        Each sum is differentiated, for that optimiser's parameters alone, before the next is asked for, and the
        optimisers step together afterwards. `done` is the fraction of the run that lies behind, for staged training.
        """
        raise NotImplementedError

    def validate(self) -> MetricsByGroup:
        """Score `model` as it stands. Called on the main process, in evaluation mode and without gradients."""
        raise NotImplementedError
