"""Every command that writes a folder treats it alike."""

import json
import shlex
from pathlib import Path

import pytest
import yaml

from advsynth.cli.app import app
from advsynth.errors import OutputError
from tests.docs.conftest import TINY_FCOS, write_small_samples

MODEL = "tests.test_output_folders"
# A command, an option that makes it another run, and one of the files that it writes.
COMMANDS = {
    "haze": ("haze src --workers 1", "--visibility 50", "annotations/train.json"),
    "preview": ("preview src --preset haze", "--seed 1", "preview.jpg"),
    "depth": ("depth src --workers 1", "--fov 40", "*.npy"),
    "evaluate": ("evaluate src --predictions results.json", "--confidence 0.9", "evaluation.json"),
    "stress": (f"stress src --model {MODEL}:detect --weather haze --resamples 5", "--seed 1", "stress.html"),
    "enhance": (f"enhance src --model {MODEL}:restore", "--image-format png", "annotations/train.json"),
    "train": ("train config.yaml --workers 0 --device cpu", "--lr 0.01", "config.yaml"),
}


def detect(image):
    return None


def restore(image):
    return image


@pytest.fixture(autouse=True)
def _workplace(samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    coco = write_small_samples(samples, tmp_path / "src")
    Path("results.json").write_text(json.dumps([label | {"score": 0.5} for label in coco["annotations"]]))
    config = {"model": TINY_FCOS | {"weights": "none"}, "data": {"source": "src", "size": 64, "val_share": 0}}
    Path("config.yaml").write_text(yaml.safe_dump(config | {"schedule": {"steps": 1}, "batch_size": 2}))


@pytest.fixture
def run(capsys):
    def run(*parts):
        capsys.readouterr()
        assert not app(shlex.split(" ".join(parts)), standalone_mode=False)
        return capsys.readouterr().err

    return run


def files(folder):
    found = (path for path in Path(folder).rglob("*") if path.is_file() and ".advsynth" not in path.parts)
    return {path: path.read_bytes() for path in found}


@pytest.mark.parametrize("name", COMMANDS)
def test_nothing_of_the_users_is_lost_and_another_run_needs_overwrite(run, name):
    command, other, pattern = COMMANDS[name]
    with pytest.raises(OutputError, match="--out"):
        run(command, "--out src/images --overwrite")

    run(command, "--out out")
    edited = min(Path("out").rglob(pattern))
    edited.write_bytes(mine := edited.read_bytes() + b" ")
    Path("out/notes.txt").write_text("mine")
    assert edited.name in run(command, "--out out") and edited.read_bytes() == mine

    before = files("out")
    with pytest.raises(OutputError, match=r"another run.*--overwrite"):
        run(command, other, "--out out")
    assert files("out") == before

    said = run(command, other, "--out out --overwrite")
    (kept,) = Path("out").rglob("*.kept-*")
    assert kept.read_bytes() == mine != edited.read_bytes() and kept.name in said
    assert Path("out/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["haze", "preview", "stress", "enhance", "train"])
def test_with_no_out_another_run_gets_a_numbered_folder(run, name):
    command, other, _ = COMMANDS[name]
    run(command)
    (first,) = (path.parent for path in Path().rglob(".advsynth"))
    before = files(first)
    for _ in range(2):
        run(command, other, "--overwrite")
    assert {path.parent for path in Path().rglob(".advsynth")} == {first, Path(f"{first}-2")}
    assert files(first) == before
