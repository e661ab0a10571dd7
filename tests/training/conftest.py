import json
import pkgutil

import numpy as np
import pytest
from PIL import Image

from advsynth.training import load_config

COLOURS = {3: (220, 30, 30), 7: (30, 30, 220)}
TINY = {
    "fcos": {"backbone": "test_resnet", "width": 64, "head_convs": 1},
    "faster-rcnn": {"backbone": "test_resnet", "width": 64, "proposals": 64},
    "rtdetr": {
        "backbone": "test_resnet",
        "config": {"d_model": 64, "encoder_hidden_dim": 64, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64}
        | {"decoder_layers": 2, "num_queries": 20, "num_denoising": 10},
    },
}


def write_shapes(root, count=6, width=96, height=64, seed=0, edit=None):
    """A COCO dataset with a red box on the left and a blue one on the right, all 20 m away. `edit` changes its JSON."""
    rng = np.random.default_rng(seed)
    (root / "images").mkdir(parents=True)
    (root / "depth").mkdir()
    (root / "depth/depth.yaml").write_text("unit: m\n")
    coco = {"images": [], "annotations": [], "categories": [{"id": 3, "name": "red"}, {"id": 7, "name": "blue"}]}
    for index in range(1, count + 1):
        pixels = rng.integers(90, 140, (height, width, 3), np.uint8)
        for half, (category, colour) in enumerate(COLOURS.items()):
            w, h = int(rng.integers(width // 5, width // 2)), int(rng.integers(height // 4, height // 2))
            x, y = int(half * width // 2 + rng.integers(width // 2 - w)), int(rng.integers(height - h))
            pixels[y : y + h, x : x + w] = colour
            label = {"id": 2 * index + half, "image_id": index, "category_id": category, "bbox": [x, y, w, h]}
            coco["annotations"].append(label)
        Image.fromarray(pixels).save(root / f"images/{index}.png")
        np.save(root / f"depth/{index}.npy", np.full((height, width), 20, np.float32))
        coco["images"].append({"id": index, "file_name": f"{index}.png", "width": width, "height": height})
    if edit:
        edit(coco)
    (root / "annotations.json").write_text(json.dumps(coco))
    return root


@pytest.fixture
def make_shapes(tmp_path):
    return lambda name="data", **options: write_shapes(tmp_path / name, **options)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("shapes"))


@pytest.fixture(scope="session")
def tiny(shapes):
    """Makes the config of a few steps of a very small detector, with any changes."""

    def config(changes=None, family="fcos"):
        if family not in TINY:
            pytest.importorskip("ultralytics")
        written = {
            "model": {"name": family, "weights": "none", **TINY.get(family, {})},
            "data": {"source": shapes, "size": 96},
            "batch_size": 2,
            "optimizer": {"lr": 1e-3},
            "schedule": {"steps": 2},
            "validations": 1,
        }
        return load_config(written, changes)

    return config


@pytest.fixture
def make_task(tmp_path):
    """Builds a config's task on the CPU. Its messages are kept in `task.said`."""
    import torch

    from advsynth.runs import OutputDirectory
    from advsynth.training.loading import TASKS
    from advsynth.training.task import RunContext

    def build(config, seed=0):
        said = []
        context = RunContext(seed, torch.device("cpu"), OutputDirectory(tmp_path), on_message=said.append)
        task = pkgutil.resolve_name(TASKS[config.task][1])(config, context)
        task.said = said
        return task

    return build
