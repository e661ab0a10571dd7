"""Finding the weights that stylisers read."""

import os
from pathlib import Path

from advsynth.errors import InputError
from advsynth.models.hub import ModelFiles, fetch_model

# What a run of ours, and a run of the reference implementation, leave in their folders.
_GENERATOR_FILES = ("model.safetensors", "latest_net_G_A.pth", "latest_net_G.pth")


def generator_file(generator: str | os.PathLike[str]) -> Path:
    """The file itself, or the clear-to-adverse generator in a training run's folder."""
    path = Path(generator).expanduser()
    found = next((each for each in (path, *(path / name for name in _GENERATOR_FILES)) if each.is_file()), None)
    if found is None:
        what = f"{path} holds none of {', '.join(_GENERATOR_FILES)}" if path.is_dir() else f"there is no {path}"
        raise InputError(f"{what}; name a generator's file with --generator, or train one: advsynth train cyclegan")
    return found


def feature_files(features: str | os.PathLike[str]) -> ModelFiles:
    """The files of style transfer's network, from a folder, this machine's cache or the hub."""
    ways_out = (
        "Name a local folder that holds its model.safetensors and config.json with --features FOLDER, "
        "or another timm VGG or ResNet, such as --features timm/resnet18.a1_in1k"
    )
    return fetch_model(os.fspath(features), ways_out=ways_out)
