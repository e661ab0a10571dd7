import subprocess
import sys
from collections import defaultdict

import pytest
import typer

from advsynth.cli.app import COMMANDS, app, main


@pytest.mark.parametrize(
    ("arguments", "named"),
    [("haze --beta abc", "--beta"), ("haze --betta 1", "--beta"), ("generate", "--preset"), ("fog", "fog")],
)
def test_a_bad_option_gets_one_line(arguments, named, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["advsynth", *arguments.split()])
    with pytest.raises(SystemExit) as stop:
        main()
    (line,) = capsys.readouterr().err.splitlines()
    assert (stop.value.code, line[:7], named in line) == (2, "error: ", True)


def test_an_option_is_shown_alike_in_every_command():
    looks = defaultdict(set)
    for command in typer.main.get_command(app).commands.values():
        for option in command.params:
            assert option.help and (option.metavar or option.is_flag), option.opts
            looks[option.opts[0]].add((option.metavar, option.help, option.rich_help_panel, str(option.default)))
    for flag in ("--orientation", "--condition", "--overwrite", "--image-format", "--json", "--device", "--plain"):
        assert len(looks[flag]) == 1, flag


def test_help_lists_every_command_and_imports_nothing_heavy():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "advsynth", "--help"], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in run.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numba", "transformers", "albumentations", "cv2"}
    assert all(name in run.stdout for name in COMMANDS)
