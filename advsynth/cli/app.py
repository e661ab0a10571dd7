"""The `advsynth` program: its commands, and how errors end it."""

import importlib
import os
import sys
from collections import Counter
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from advsynth import __version__
from advsynth.cli.console import ERROR_STATUS, fail
from advsynth.errors import AdvsynthError

# Each names a module here whose `command` function imports heavy libraries only when it is called.
COMMANDS = (
    "haze",
    "rain",
    "snow",
    "generate",
    "preview",
    "depth",
    "presets",
    "card",
    "verify",
    "stylize",
    "train",
    "evaluate",
    "stress",
    "enhance",
)


def _with_bare_switches(parameters: list[Any]) -> list[Any]:
    """Typer's help would show ``<bool>`` after a switch, as if it took a value."""
    for parameter in parameters:
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    return parameters


class _Program(TyperGroup):
    """The list of commands, with ``--version`` and ``--help``."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_switches(super().get_params(ctx))


class _Subcommand(TyperCommand):
    """A command that refuses a second value for an option that takes one. Typer would drop the first silently."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_switches(super().get_params(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            if times > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                name = option.opts[0] + "".join(f" (or {spelling})" for spelling in option.opts[1:])
                ctx.fail(f"{name} takes one value and was given {times} times; give it once")
        return super().parse_args(ctx, args)


app = typer.Typer(cls=_Program, add_completion=False, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"advsynth {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Turn labelled clear-weather images into labelled haze, rain and snow, and find where a detector breaks."""


for _name in COMMANDS:
    app.command(_name, cls=_Subcommand)(importlib.import_module(f"advsynth.cli.{_name}").command)


def main() -> None:
    """Run the command line. An error that the user can act on ends it with one line and status 2."""
    try:
        # Typer would draw a box of several lines round a bad option, so its errors are caught here too.
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="advsynth", standalone_mode=False) or 0)
    except typer.TyperException as error:
        fail(error.format_message())
        sys.exit(ERROR_STATUS)
    except (AdvsynthError, OSError) as error:
        if os.environ.get("ADVSYNTH_DEBUG"):
            raise
        fail(str(error))
        sys.exit(ERROR_STATUS)
