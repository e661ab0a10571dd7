"""The examples in docs/dataloaders.md, run as they are written there."""

import importlib.util
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
import yaml
from PIL import Image

from advsynth.augment import WeatherDataset

PAGE = (Path(__file__).parents[2] / "docs/dataloaders.md").read_text(encoding="utf-8")


def example(heading):
    return re.search(f"^#+ {heading}\n.*?^```\\w+\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)[1]


@pytest.fixture
def run(source, tmp_path, monkeypatch):
    """Runs an example where `samples` is a dataset of four small images, and gives its variables."""
    (tmp_path / "samples").symlink_to(source)
    monkeypatch.chdir(tmp_path)

    def run(heading):
        variables = {"__name__": "__main__"}
        exec(example(heading), variables)
        return variables

    return run


@pytest.mark.parametrize("heading", ["Epochs", "WeatherDataset"])
def test_a_loop_trains(run, heading):
    variables = run(heading)
    assert torch.isfinite(variables["loss"])
    assert next(variables["model"].parameters()).grad.any()


@pytest.mark.filterwarnings("ignore:'pin_memory' argument")
def test_the_trainer_trains_on_new_weather_each_epoch(run, monkeypatch):
    epochs, sample = Counter(), WeatherDataset.sample

    def counted(self, index, epoch):
        epochs[epoch] += 1
        return sample(self, index, epoch)

    monkeypatch.setattr(WeatherDataset, "sample", counted)
    assert run("The transformers Trainer")["loss"] > 0
    assert epochs == {0: 4, 1: 4}


def test_the_transform_keeps_the_shape(run):
    assert run("WeatherTransform")["weathered"].shape == (96, 128, 3)


def test_the_recipe_runs_its_steps(source):
    dataset = WeatherDataset(source, yaml.safe_load(example("Albumentations steps")))
    applied = {name for epoch in range(20) for name in dataset.sample(0, epoch).sample.applied}
    assert applied == {"Mosaic", "HorizontalFlip", "Rotate", "Perspective", "ImageCompression"}


@pytest.mark.skipif(not importlib.util.find_spec("ultralytics"), reason="the yolo extra is not installed")
def test_ultralytics_trains_on_weather_rendered_in_rgb(tmp_path):
    for folder in ("images", "labels", "settings/Ultralytics"):
        (tmp_path / folder).mkdir(parents=True)
    for number in range(12):
        Image.new("RGB", (128, 128), (200, 60, 20)).save(tmp_path / f"images/{number}.png")
        (tmp_path / f"labels/{number}.txt").write_text("0 0.5 0.5 0.4 0.4\n")
    (tmp_path / "data.yaml").write_text("train: images\nval: images\nnames: [thing]\n")
    # Without a font there, Ultralytics would go and fetch one.
    (tmp_path / "settings/Ultralytics/Arial.ttf").touch()
    watch = """
import advsynth.pipeline.sequence as module
centres, render = [], module.render
module.render = lambda image, *args, **options: centres.append(image[64, 64]) or render(image, *args, **options)
"""
    check = "assert centres and all(red > blue for red, _, blue in centres), centres"
    # In a process of its own, since importing Ultralytics replaces functions of torch and OpenCV.
    environment = os.environ | {"YOLO_CONFIG_DIR": str(tmp_path / "settings")}
    script = watch + example("Ultralytics") + check
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
