"""What came of a config: each run's metrics, their mean and deviation over seeds, and the change between arms."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from advsynth.training.config import FORMAT_VERSION

RESULTS_FILE = "results.json"


@dataclass(frozen=True, slots=True)
class RunResult:
    """One finished run.

    Attributes:
        folder: Holds its weights; `advsynth.models.checkpoint.load_model` takes it.
        about: What the task says of itself, such as its starting weights and how many images it had.
        validations: The step, the training loss and the metrics of each validation.
        skipped: Why each unusable image was passed over.
    """

    arm: str
    seed: int
    folder: Path
    about: dict[str, Any]
    validations: list[dict[str, Any]]
    skipped: list[str]

    @property
    def figures(self) -> dict[str, dict[str, float]]:
        """By group and name, at the last step. The best step's would flatter, having been picked on the same images."""
        return self.validations[-1]["figures"]


@dataclass(frozen=True, slots=True)
class TrainingResults:
    """Every run of a config, in the order of its arms and then its seeds.

    Attributes:
        notes: What became of files in `out` that were edited, or that advsynth did not write.
    """

    out: Path
    runs: Sequence[RunResult]
    notes: Sequence[str] = ()

    def summary(self) -> dict[str, dict[str, dict[str, dict[str, float | None]]]]:
        """By arm, group and metric: the ``mean`` and sample ``deviation`` over seeds, and ``change_percent``.

        The change is over the arm that differs only in having the first value of the last axis. It is None for that
        arm, and where the two were not scored on the same images.
        """
        arms: dict[str, list[RunResult]] = {}
        for run in self.runs:
            arms.setdefault(run.arm, []).append(run)
        baselines: dict[str, list[RunResult]] = {}
        summary = {}
        for arm, runs in arms.items():
            baseline = baselines.setdefault(arm.rpartition("/")[0], runs)
            comparable = baseline is not runs and baseline[0].about.get("val_digest") == runs[0].about.get("val_digest")
            summary[arm] = {
                group: {name: _spread(runs, baseline if comparable else [], group, name) for name in metrics}
                for group, metrics in runs[0].figures.items()
            }
        return summary

    def to_record(self) -> dict[str, Any]:
        """Plain values, as in ``results.json``."""
        runs = [
            {"arm": run.arm, "seed": run.seed, "folder": run.folder.relative_to(self.out).as_posix(), **run.about}
            | {"figures": run.figures, "validations": run.validations, "skipped": run.skipped}
            for run in self.runs
        ]
        return {"format_version": FORMAT_VERSION, "summary": self.summary(), "runs": runs}


def _spread(runs: list[RunResult], baseline: list[RunResult], group: str, name: str) -> dict[str, float | None]:
    values, before = ([run.figures[group][name] for run in some if group in run.figures] for some in (runs, baseline))
    mean = statistics.fmean(values)
    return {
        "mean": mean,
        "deviation": statistics.stdev(values) if len(values) > 1 else None,
        "change_percent": 100 * (mean / statistics.fmean(before) - 1) if any(before) else None,
    }
