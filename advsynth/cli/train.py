"""`advsynth train`: train from a config, from flags, or from both."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from advsynth.cli import console
from advsynth.cli.depth_options import DeviceOption
from advsynth.cli.model_options import SKIPPED_STATUS
from advsynth.cli.tables import print_table
from advsynth.errors import InputError

if TYPE_CHECKING:
    from advsynth.training import Results


def _option(panel: str, text: str, *flags: str, **settings: Any) -> Any:
    return typer.Option(*flags, help=text, rich_help_panel=panel, **settings)


def command(
    config: Annotated[
        str | None, typer.Argument(help="A YAML file or a shipped config (see --list). Without one: FCOS-R50.")
    ] = None,
    data: Annotated[Path | None, typer.Option(metavar="SRC", help="The dataset: COCO, YOLO or VOC.")] = None,
    out: Annotated[Path | None, typer.Option(help="Default: runs/CONFIG. A stopped run there is resumed.")] = None,
    val: Annotated[
        Path | None, _option("Data", "Validate on this dataset, not a part of --data.", metavar="SRC")
    ] = None,
    adverse: Annotated[
        Path | None, _option("Data", "For cyclegan: photographs of real weather.", metavar="SRC")
    ] = None,
    condition: Annotated[list[str] | None, _option("Data", "Train only on this written condition. Repeatable.")] = None,
    size: Annotated[str | None, _option("Data", "Long side in pixels, or native.", metavar="PX")] = None,
    crop: Annotated[int | None, _option("Data", "Train on random squares of this side.", metavar="PX")] = None,
    weather: Annotated[str | None, _option("Data", "Render this preset or recipe file live.", metavar="RECIPE")] = None,
    render: Annotated[str | None, _option("Data", "Where live weather is rendered: workers or device.")] = None,
    depth: Annotated[
        str | None, _option("Data", "Depth for live weather, as for `generate`.", metavar="SOURCE")
    ] = None,
    model: Annotated[
        str | None,
        _option("Model", "fcos, faster-rcnn, rtdetr, yolov8n to x, yolov9t to e, idp-yolov9t to e, rtdetr-l or -x."),
    ] = None,
    backbone: Annotated[str | None, _option("Model", "A timm ResNet, for fcos, faster-rcnn and rtdetr.")] = None,
    weights: Annotated[
        str | None, _option("Model", "Start from: auto, none, a hub id, a model folder, a checkpoint or a YOLO .pt.")
    ] = None,
    epochs: Annotated[int | None, _option("Schedule", "Passes over the training images.")] = None,
    steps: Annotated[int | None, _option("Schedule", "Optimiser steps, in place of --epochs.")] = None,
    batch_size: Annotated[int | None, _option("Schedule", "Images in a step, over all passes and processes.")] = None,
    accumulate: Annotated[
        int | None, _option("Schedule", "Take each step in this many passes, to save memory.")
    ] = None,
    lr: Annotated[float | None, _option("Schedule", "The highest learning rate.")] = None,
    seed: Annotated[list[int] | None, _option("Schedule", "Repeat it for a mean and a deviation.")] = None,
    device: DeviceOption = "auto",
    precision: Annotated[str, _option("Machine", "auto, fp32, bf16 or fp16.")] = "auto",
    workers: Annotated[int | None, _option("Machine", "Loader processes. Default: up to 12 for a GPU.", min=0)] = None,
    processes: Annotated[int, _option("Machine", "How many GPUs to train on.", min=1)] = 1,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Any key of the config, as in data.flip=0. Repeatable."),
    ] = None,
    show: Annotated[bool, typer.Option("--show", help="Print the whole config and stop.")] = False,
    listing: Annotated[bool, typer.Option("--list", help="Print the shipped configs and stop.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
) -> None:
    """Train a detector, an enhancer or a CycleGAN, on a dataset as it is or with live weather, and score it."""
    from advsynth import training
    from advsynth.recipes.documents import write_yaml
    from advsynth.training.loading import arms_of

    if listing:
        for name in training.config_names():
            console.out.print(f"{name:28}{training.load_config(name).description}")
        return
    if epochs is not None and steps is not None:
        raise InputError("give --epochs or --steps, not both")
    flags = {
        "model.name": model,  # first, since it drops another model's options
        "model.backbone": backbone,
        "model.weights": weights,
        "data.source": data,
        "data.val": val,
        "data.adverse": adverse,
        "data.conditions": condition or None,
        "data.size": size,
        "data.crop": crop,
        "weather.recipe": weather,
        "weather.render": render,
        "weather.depth.source": depth,
        "schedule.epochs": epochs,
        "schedule.steps": steps,
        "batch_size": batch_size,
        "accumulate": accumulate,
        "optimizer.lr": lr,
        "seeds": seed or None,
    }
    changes = {key: value for key, value in flags.items() if value is not None} | dict(map(_setting, settings or ()))
    loaded = training.load_config(config, changes)
    if (render or depth) and not any(map(_has_live_weather, arms_of(loaded).values())):
        console.warn("--render and --depth are for live weather, and there is none: name a recipe with --weather")
    if show:
        console.out.print(write_yaml(loaded.to_record()), end="")
        return
    with console.progress() as on_progress:
        results = training.train(
            loaded,
            out=out,
            device=device,
            precision=precision,
            workers=workers,
            processes=processes,
            on_progress=on_progress,
            on_message=lambda line: console.err.print(line, style="yellow" if line.startswith("warning:") else None),
        )
    if not results.runs:  # one of a launcher's other processes
        return
    if as_json:
        typer.echo(json.dumps(results.to_record(), indent=2))
    else:
        _print_table(results)
    if skipped := {reason for run in results.runs for reason in run.skipped}:
        console.warn(f"training finished, but {len(skipped)} image(s) could not be used; results.json names them")
        raise typer.Exit(SKIPPED_STATUS)


def _has_live_weather(config: Any) -> bool:
    return bool(config.weather.recipe or config.weather.val_recipe)


def _setting(text: str) -> tuple[str, Any]:
    import yaml

    key, equals, value = text.partition("=")
    if not (key and equals):
        raise InputError(f"--set takes KEY=VALUE, as in optimizer.lr=0.001, not {text!r}")
    try:
        return key.strip(), yaml.safe_load(value)
    except (yaml.YAMLError, ValueError):
        raise InputError(f"the value in --set {text} is not YAML; put quotes around text") from None


def _print_table(results: "Results") -> None:
    rows = {
        arm: [[group, *map(_cell, figures.values())] for group, figures in groups.items()]
        for arm, groups in results.summary().items()
    }
    print_table(["", *next(iter(results.runs[-1].figures.values()))], rows)
    seeds = len({run.seed for run in results.runs})
    spread = f", as the mean and deviation of {seeds} seeds" if seeds > 1 else ""
    console.out.print(
        f"Scored at the last step{spread}. Weights, results.json and TensorBoard logs are in {results.out}"
    )


def _cell(figure: dict[str, float | None]) -> str:
    deviation, change = figure["deviation"], figure["change_percent"]
    text = f"{figure['mean']:.3f}" + ("" if deviation is None else f" +/- {deviation:.3f}")
    return text + ("" if change is None else f" ({change:+.1f}%)")
