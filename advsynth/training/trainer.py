"""`train`: every run that a config asks for, one after another."""

import functools
import json
import os
import pkgutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator

from advsynth.checks import whole_number
from advsynth.errors import InputError
from advsynth.files import write_whole
from advsynth.models.devices import resolve_device
from advsynth.progress import OnProgress, quiet
from advsynth.training import distributed, folder
from advsynth.training.config import TrainConfig
from advsynth.training.loading import TASKS, ConfigLike, arms_of, load_config
from advsynth.training.loop import fit
from advsynth.training.results import RESULTS_FILE, RunResult, TrainingResults
from advsynth.training.task import RunContext, Task


@dataclass(frozen=True, slots=True)
class _Plan:
    config: TrainConfig
    arms: dict[str, TrainConfig]
    out: Path
    device: torch.device
    precision: str
    workers: int


def train(
    config: ConfigLike | None = None,
    *,
    data: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    changes: Mapping[str, Any] | None = None,
    device: str = "auto",
    precision: str = "auto",
    workers: int | None = None,
    processes: int = 1,
    on_progress: OnProgress = quiet,
    on_message: Callable[[str], None] = lambda line: None,
) -> TrainingResults:
    """Train each arm of a config with each of its seeds. Called again on the same folder, it goes on where it was.

    Args:
        config: A shipped config's name, a YAML file or a mapping; None is the defaults.
        data: The dataset; short for the change ``data.source``.
        out: By default ``runs/<the config's name>``.
        changes: Values by dotted key, such as ``{"optimizer.lr": 0.001}``.
        precision: ``auto``, ``fp32``, ``bf16`` or ``fp16``.
        workers: Loader processes for each training process. They never change the result.
        processes: How many GPUs to use. Processes are spawned, so a script needs ``if __name__ == "__main__":``.
        on_message: Takes each line for the user: what is trained, validation scores, warnings.
    """
    loaded = load_config(config, {**({} if data is None else {"data.source": data}), **(changes or {})})
    where = resolve_device(device)
    launched = distributed.launched_processes()
    if launched and processes != 1:
        raise InputError("a launcher has already started the processes; leave out --processes")
    count = launched or whole_number("the number of processes", processes, 1, 64)
    plan = _Plan(
        config=loaded,
        arms=arms_of(loaded),
        out=Path(Path("runs", Path(loaded.name).name or loaded.task) if out is None else out).expanduser(),
        device=where,
        precision=distributed.choose_precision(precision, where),
        workers=distributed.default_workers(where, count)
        if workers is None
        else whole_number("workers", workers, 0, 256),
    )
    for arm in plan.arms.values():
        if arm.batch_size % (arm.accumulate * count):
            raise InputError(
                f"a batch of {arm.batch_size} does not divide evenly among {count} process(es) "
                f"with {arm.accumulate} pass(es) each"
            )
    folder.check_folder(plan.out, loaded)

    runs: list[RunResult] = []
    listeners: dict[str, Callable[..., None]] = {"progress": on_progress, "message": on_message, "run": runs.append}

    def receive(event: str, *values: Any) -> None:
        listeners[event](*values)

    if launched or count == 1:
        _train_all(plan, receive)
    else:
        distributed.run_in_processes(functools.partial(_train_all, plan), count, where, receive)
    return TrainingResults(plan.out, runs)


def _train_all(plan: _Plan, send: distributed.Send) -> None:
    """The work of one process. Only the main one writes or reports, but any may warn."""
    accelerator = distributed.make_accelerator(plan.device, plan.precision)
    main = accelerator.is_main_process
    said: set[str] = set()

    def context_of(arm: str, seed: int) -> RunContext:
        parts = [*filter(None, [arm]), *([f"seed-{seed}"] if len(plan.config.seeds) > 1 else [])]
        label = "".join(f"{part}: " for part in ["/".join(parts)] if part)

        def on_message(line: str) -> None:
            if line.startswith(("warning:", "note:", "left out:")):  # Every run would find the same faults.
                if line not in said:
                    send("message", line)
                said.add(line)
            elif main:
                send("message", label + line)

        def on_progress(stage: str, done: int, total: int) -> None:
            if main:
                send("progress", label + stage, done, total)

        return RunContext(seed, accelerator.device, plan.out.joinpath(*parts), plan.workers, on_progress, on_message)

    if len(plan.arms) > 1:  # A fault in the last arm should not wait for the others to be trained.
        for arm, config in plan.arms.items():
            _build_task(config, context_of(arm, config.seeds[0]), accelerator)
    runs: list[RunResult] = []
    with ExitStack() as held:
        for arm, config in plan.arms.items():
            for seed in config.seeds:
                context = context_of(arm, seed)
                task = _build_task(config, context, accelerator)
                if main and not runs:
                    held.enter_context(folder.claimed(plan.out, plan.config))
                accelerator.wait_for_everyone()
                machines = f"{accelerator.num_processes} x " * (accelerator.num_processes > 1)
                context.on_message(f"{task.describe()}, on {machines}{context.device.type} in {plan.precision}")
                accelerator = distributed.make_accelerator(plan.device, plan.precision)  # for a fresh loss scaler
                try:
                    state = fit(task, config, context, accelerator)
                except torch.OutOfMemoryError as error:
                    raise InputError(f"the GPU is out of memory; try --accumulate {2 * config.accumulate}") from error
                if main:
                    skipped = sorted({*state.skipped, *task.skipped})
                    runs.append(RunResult(arm, seed, context.folder, task.about, state.validations, skipped))
                    write_whole(
                        plan.out / RESULTS_FILE, json.dumps(TrainingResults(plan.out, runs).to_record(), indent=1)
                    )
                    send("run", runs[-1])


def _build_task(config: TrainConfig, context: RunContext, accelerator: Accelerator) -> Task:
    """The same seed gives every process the same starting weights. The main one goes first and fills the caches."""
    with accelerator.main_process_first():
        torch.manual_seed(context.seed)
        return pkgutil.resolve_name(TASKS[config.task].task)(config, context)
