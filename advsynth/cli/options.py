"""The options that mean the same in every command, and groups of options that commands have in common."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

Command = Callable[..., Any]


def with_groups(**groups: Command) -> Callable[[Command], Command]:
    """Replace each named parameter of a command by its function's options. The command gets that function's result.

    An option that two groups declare appears once.
    """

    def decorate(inner: Command) -> Command:
        own = inspect.signature(inner).parameters
        members = {name: inspect.signature(group).parameters for name, group in groups.items()}

        def command(**values: Any) -> Any:
            made = {name: group(**{key: values[key] for key in members[name]}) for name, group in groups.items()}
            return inner(**{name: values[name] for name in own.keys() - made.keys()}, **made)

        # Typer has no shared options, but it reads them from a signature.
        parameters = {
            key: each.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for name in own
            for key, each in members.get(name, {name: own[name]}).items()
        }
        vars(command)["__signature__"] = inspect.Signature(list(parameters.values()))
        command.__annotations__ = {name: each.annotation for name, each in parameters.items()}
        command.__doc__ = inner.__doc__
        return command

    return decorate


def panel(title: str | None) -> Callable[..., Any]:
    """Return a function that declares options, which `--help` lists under `title`."""

    def option(flag: str, metavar: str | None, text: str, *spellings: str, **settings: Any) -> Any:
        return typer.Option(flag, *spellings, metavar=metavar, help=text, rich_help_panel=title, **settings)

    return option


reading, writing, running = panel("Input"), panel("Output"), panel("Running")


def _at_home(path: Path | None) -> Path | None:
    """A shell leaves the tilde of ``--out=~/x`` as it is."""
    return path and Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on a folder named ~x)


def out_option(text: str, metavar: str = "DIR") -> Any:
    """The ``--out`` option, with `text` as its help."""
    return writing("--out", metavar, text, callback=_at_home)


def _argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text, callback=_at_home)


SourceArgument = Annotated[
    Path, _argument("SRC", "A dataset folder, an annotation file, a folder of images or one image.")
]
LabelledArgument = Annotated[Path, _argument("SRC", "A labelled dataset: its folder or its annotation file.")]
OutputArgument = Annotated[Path, _argument("OUT", "A dataset that advsynth wrote.")]

PresetOption = Annotated[str, reading("--preset", "NAME|FILE", "One of `advsynth presets`, or a recipe's file.")]
ConditionOption = Annotated[list[str] | None, reading("--condition", "NAME", "Use only this condition. Repeatable.")]
LimitOption = Annotated[int | None, reading("--limit", "N", "Use at most this many source images.", min=1)]
OrientationOption = Annotated[
    str, reading("--orientation", "POLICY", "Which way up the labels were drawn: auto, exif, stored or ignore.")
]

OverwriteOption = Annotated[bool, writing("--overwrite", None, "Replace another run in the folder named by --out.")]
ImageFormatOption = Annotated[str, writing("--image-format", "FORMAT", "jpg, png or webp.")]
JsonOption = Annotated[bool, writing("--json", None, "Print the report as JSON, and nothing else.")]

SeedOption = Annotated[int, running("--seed", "N", "The same seed gives the same result.", min=0)]
WorkersOption = Annotated[int | None, running("--workers", "N", "Processes. Default: one a core.", min=1)]
DeviceOption = Annotated[str, running("--device", "DEVICE", "Where networks run: auto, cpu, cuda, cuda:N or mps.")]
