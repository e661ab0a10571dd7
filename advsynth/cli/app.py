"""The `advsynth` program: its commands, and how errors end it."""

import importlib
import os
import sys
from typing import Annotated

import typer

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

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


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
    app.command(_name)(importlib.import_module(f"advsynth.cli.{_name}").command)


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
