"""How options are declared, and those that mean the same in every command."""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer


@dataclass(frozen=True)
class Panel:
    """Declares options that ``--help`` lists under one title."""

    title: str | None

    def __call__(self, metavar: str, text: str, *flags: str, **settings: Any) -> Any:
        """An option that takes a value. Without `flags`, it is named after its parameter."""
        return typer.Option(*flags, metavar=metavar, help=text, rich_help_panel=self.title, **settings)

    def switch(self, flag: str, text: str) -> Any:
        """An option that takes no value."""
        return self("", text, flag)


@dataclass(frozen=True)
class Group:
    """Marks a parameter that stands for all the options of `gather`, and gets that function's result."""

    gather: Callable[..., Any]


def expanded(function: Callable[..., Any], **groups: Callable[..., Any]) -> Callable[..., Any]:
    """`function` with each `Group`, and each parameter named in `groups`, replaced by that group's options."""
    own = inspect.signature(function).parameters
    for name, parameter in own.items():
        if isinstance(mark := getattr(parameter.annotation, "__metadata__", [None])[0], Group):
            groups[name] = mark.gather
    groups = {name: expanded(gather) for name, gather in groups.items()}
    members = {name: inspect.signature(gather).parameters for name, gather in groups.items()}

    def command(**values: Any) -> Any:
        made = {name: gather(**{key: values[key] for key in members[name]}) for name, gather in groups.items()}
        return function(**{name: values[name] for name in own.keys() - made.keys()}, **made)

    # Typer has no shared options, but it reads them from a signature. One that two groups declare appears once.
    parameters = {
        key: each.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name in own
        for key, each in members.get(name, {name: own[name]}).items()
    }
    vars(command)["__signature__"] = inspect.Signature(list(parameters.values()))
    command.__annotations__ = {name: each.annotation for name, each in parameters.items()}
    command.__doc__ = function.__doc__
    return command


reading, writing, running = Panel("Input"), Panel("Output"), Panel("Running")


def _at_home(path: Path | None) -> Path | None:
    """A shell leaves the tilde of ``--out=~/x`` as it is."""
    return path and Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on a folder named ~x)


def out_option(contents: str, default: str, metavar: str = "DIR") -> Any:
    """``--out``. A command that has it also takes `OverwriteOption`, and prints its directory's notes."""
    return writing(metavar, f"Folder for {contents}. Default: {default}.", callback=_at_home)


def _argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text, callback=_at_home)


SourceArgument = Annotated[Path, _argument("SRC", "A dataset, its annotation file, a folder of images or one image.")]
LabelledArgument = Annotated[Path, _argument("SRC", "A labelled dataset: its folder or its annotation file.")]
OutputArgument = Annotated[Path, _argument("OUT", "A dataset that advsynth wrote.")]

PresetOption = Annotated[str, reading("NAME|FILE", "One of `advsynth presets`, or a recipe's file.")]
ConditionOption = Annotated[list[str] | None, reading("NAME", "Use only this condition. Repeatable.", "--condition")]
LimitOption = Annotated[int | None, reading("N", "Use at most this many source images.", min=1)]
OrientationOption = Annotated[
    str, reading("POLICY", "Which way up the labels were drawn: auto, exif, stored or ignore.")
]

OverwriteOption = Annotated[bool, writing.switch("--overwrite", "Replace another run in --out; the same one resumes.")]
ImageFormatOption = Annotated[str, writing("FORMAT", "jpg, png or webp.")]
JsonOption = Annotated[bool, writing.switch("--json", "Print the report as JSON, and nothing else.")]

SeedOption = Annotated[int, running("N", "The same seed gives the same result.", min=0)]
WorkersOption = Annotated[int | None, running("N", "Processes. Default: one a core.", min=1)]
DeviceOption = Annotated[str, running("DEVICE", "Where networks run: auto, cpu, cuda, cuda:N or mps.")]
