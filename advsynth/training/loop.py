"""The training loop: steps, logs, validation and checkpoints, for any task."""

import itertools
import math
import time
from contextlib import ExitStack, closing
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from advsynth import __version__
from advsynth.errors import AdvsynthError
from advsynth.models.checkpoint import MODEL_FILE, save_model
from advsynth.recipes import sample_seed
from advsynth.training.batches import Order, training_batches
from advsynth.training.config import TrainConfig, shareable
from advsynth.training.optimizers import make_optimizer, rate_share
from advsynth.training.state import Journal, load_state, save_state
from advsynth.training.step import take_step
from advsynth.training.task import OVERALL, Context, Task

BEST_FILE = "best.safetensors"
# Reading a loss makes the host wait for the device, so losses are read in bunches of this many steps.
LOG_EVERY = 20


class DivergedError(AdvsynthError):
    """A loss or a weight is no longer a finite number."""


def fit(task: Task, config: TrainConfig, context: Context, accelerator: Accelerator) -> Journal:
    """Train to the end of the schedule, from the state in the context's folder if there is one.

    Every process calls this. The main one alone validates and writes, so only its journal is complete.
    """
    task.to(context.device).to(memory_format=torch.channels_last).train()
    optimizers = {
        name: make_optimizer(groups, config.optimizer, context.device) for name, groups in task.learners().items()
    }
    journal = load_state(context.folder, task, optimizers)
    if accelerator.scaler and journal.scaler:
        accelerator.scaler.load_state_dict(journal.scaler)
    accelerator.wait_for_everyone()  # so that none reads a state that the main process has already moved on from
    steps = config.schedule.total_steps(len(task.examples), config.batch_size)
    if journal.step:
        context.on_message(f"resuming after step {journal.step} of {steps}" if journal.step < steps else "already done")
    left = range(journal.step, steps)
    order = Order(len(task.examples), config.batch_size, config.accumulate, accelerator.num_processes, context.seed)
    validate_at = {math.ceil(steps * (count + 1) / config.validations) for count in range(config.validations)}

    with ExitStack() as stack:
        keys = order.keys(left, accelerator.process_index)
        batches = stack.enter_context(closing(training_batches(task.examples, keys, context)))
        board = None
        if accelerator.is_main_process and left:
            board = stack.enter_context(SummaryWriter(context.folder / "tensorboard", purge_step=journal.step + 1))
        unread: list[dict[str, Tensor]] = []
        saved_at = logged_at = time.monotonic()
        for step in left:
            rate = config.optimizer.lr * rate_share(config.schedule, step, steps)
            for group in (group for optimizer in optimizers.values() for group in optimizer.param_groups):
                group["lr"] = rate * group["share"]
            parts, reasons = zip(*itertools.islice(batches, config.accumulate), strict=True)
            _note_skipped(set().union(*reasons), journal, context)
            torch.manual_seed(sample_seed(context.seed, "step", "", accelerator.process_index, step))
            clip_norm = config.optimizer.clip_norm
            unread.append(take_step(task, parts, optimizers, accelerator, done=step / steps, clip_norm=clip_norm))
            journal.step = step + 1
            context.on_progress("training", journal.step, steps)
            validating = journal.step in validate_at
            if journal.step % LOG_EVERY and not validating:
                continue

            speed = len(unread) * config.batch_size
            losses = _read_losses(unread, journal.step, accelerator)
            unread.clear()
            journal.skipped = list(dict.fromkeys(gather_object(journal.skipped)))  # each process meets its own images
            if board is None:
                continue
            speed_and_rate = {"images_per_s": speed / (time.monotonic() - logged_at), "learning_rate": rate}
            _log(board, {"loss": losses | {"total": sum(losses.values())}, "run": speed_and_rate}, journal.step)
            if validating or time.monotonic() - saved_at >= 60 * config.checkpoint_minutes:
                _check_weights(task, journal.step)
                if validating:
                    _validate(task, config, context, journal, sum(losses.values()), steps)
                    figures = journal.validations[-1]["figures"]
                    _log(board, {f"val-{group}": values for group, values in figures.items()}, journal.step)
                journal.scaler = accelerator.scaler.state_dict() if accelerator.scaler else {}
                # Last, so that a run whose state says that it is done has all its other files.
                save_state(context.folder, task, optimizers, journal)
                saved_at = time.monotonic()
            logged_at = time.monotonic()
    accelerator.wait_for_everyone()
    return journal


def _note_skipped(reasons: set[str], journal: Journal, context: Context) -> None:
    for reason in sorted(reasons.difference(journal.skipped)):
        journal.skipped.append(reason)
        context.on_message(f"warning: not trained on {reason}")


def _read_losses(unread: list[dict[str, Tensor]], step: int, accelerator: Accelerator) -> dict[str, float]:
    """The mean of each loss over the steps up to `step` and over the processes, which all stop if one is not finite."""
    places = [(at, name) for at, losses in enumerate(unread, step - len(unread) + 1) for name in losses]
    totals = accelerator.reduce(torch.stack([loss for losses in unread for loss in losses.values()]), "sum")
    series: dict[str, list[float]] = {}
    for (at, name), total in zip(places, totals.tolist(), strict=True):
        if not math.isfinite(total):
            raise _diverged(f"the {name} loss became {total} at step {at}")
        series.setdefault(name, []).append(total / accelerator.num_processes)
    return {name: sum(values) / len(values) for name, values in series.items()}


def _check_weights(task: Task, step: int) -> None:
    """The last update can spoil the weights after a finite loss, and they must not replace a sound checkpoint."""
    if not torch.stack([tensor.isfinite().all() for tensor in task.state_dict().values()]).all():
        raise _diverged(f"a weight is not finite after step {step}")


def _diverged(what: str) -> DivergedError:
    return DivergedError(
        f"{what}, so training stopped and kept its last sound checkpoint. Try a lower --lr or --precision fp32"
    )


def _validate(task: Task, config: TrainConfig, context: Context, journal: Journal, loss: float, steps: int) -> None:
    """Score the model, add that to the journal, and write it as the latest and, if it is, the best."""
    with torch.no_grad():
        figures = task.eval().validate()
    task.train()
    best = max((earlier["figures"][OVERALL][task.headline] for earlier in journal.validations), default=-math.inf)
    journal.validations.append({"step": journal.step, "loss": loss, "figures": figures})
    record: dict[str, Any] = {"advsynth": __version__, "config": shareable(config.to_record()), "seed": context.seed}
    record |= {**task.about, "steps": steps, **journal.validations[-1]}
    save_model(task.model, context.folder / MODEL_FILE, training=record)
    if figures[OVERALL][task.headline] > best:
        save_model(task.model, context.folder / BEST_FILE, training=record)
    scores = ", ".join(f"{name} {value:.3f}" for name, value in figures[OVERALL].items())
    context.on_message(f"step {journal.step}/{steps}: loss {loss:.3f}, {scores}")


def _log(board: SummaryWriter, groups: dict[str, dict[str, float]], step: int) -> None:
    for group, values in groups.items():
        for name, value in values.items():
            board.add_scalar(f"{group}/{name}", value, step)
