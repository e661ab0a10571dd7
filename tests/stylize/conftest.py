import json

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from advsynth.models.checkpoint import save_model
from advsynth.models.cyclegan import Generator


def _scene(width=96, height=64, seed=0):
    """Sky over textured ground, with a 12 px object at (40, 26) across the horizon."""
    rng = np.random.default_rng(seed)
    image = np.empty((height, width, 3), np.float32)
    image[:32], image[32:] = (120, 170, 230), (90, 110, 70)
    image += cv2.GaussianBlur(rng.normal(0, 12, image.shape[:2]), (0, 0), 1)[..., None]
    cv2.circle(image, (46, 32), 5, (170, 30, 30), -1)
    image[29:32, 43:49] = 20
    return image.clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="session")
def scene():
    return _scene


@pytest.fixture(scope="session")
def write_styles():
    """Writes grey, rainy-looking images, all different, under the given names."""

    def write(folder, names, seed=0):
        rng = np.random.default_rng(seed)
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            streaks = cv2.blur(rng.normal(rng.uniform(140, 190), 50, (48, 64)), (1, 7)).clip(0, 255)
            Image.fromarray(streaks.astype(np.uint8)).convert("RGB").save(folder / name)
        return folder

    return write


@pytest.fixture(scope="session")
def write_timm():
    """Writes a timm model's folder with random weights."""

    def write(folder, architecture, net=None):
        import timm

        torch.manual_seed(0)
        folder.mkdir()
        save_file((net or timm.create_model(architecture)).state_dict(), folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps({"architecture": architecture}))
        (folder / "README.md").write_text("---\nlicense: mit\n---\n")
        return folder

    return write


@pytest.fixture(scope="session")
def features(tmp_path_factory, write_timm):
    return write_timm(tmp_path_factory.mktemp("features") / "tiny-resnet", "test_resnet")


@pytest.fixture(scope="session")
def write_generator():
    """Writes a generator with random weights, which scrambles whatever it is given."""

    def write(path, seed=0):
        torch.manual_seed(seed)
        save_model(Generator(4, 1), path)
        return path

    return write
