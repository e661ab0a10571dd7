"""What resume keys rely on: the same version makes the same pixels and scores."""

import numpy as np
import pytest
import timm
import torch

from advsynth.models.cyclegan import Generator
from advsynth.stylize import STYLIZER_VERSION, CycleGan, StyleTransfer, check_structure

# The mean colour of the upper and lower half, and the object's structure and contrast in percent.
RECORDED_VERSION = 1
RECORDED = {
    "cyclegan": [116.9, 85.1, 97.9, 111.9, 92.9, 85.0, 90.5, 17.3],
    "style-transfer": [178.6, 164.2, 149.2, 147.0, 152.7, 135.0, 88.1, 76.8],
}


def with_fixed_weights(network):
    """Torch's own initialisation may change with its release; RandomState's stream does not."""
    for index, weights in enumerate(each for each in network.parameters() if each.ndim > 1):
        values = np.random.RandomState(index).normal(0, weights[0].numel() ** -0.5, weights.shape)
        weights.data = torch.tensor(values, dtype=torch.float32)
    for name, bias in network.named_parameters():
        if bias.ndim == 1:
            bias.data.fill_(float(name.endswith("weight")))
    return network


@pytest.mark.parametrize("method", ["cyclegan", "style-transfer"])
def test_the_same_version_makes_the_same_image(method, scene, write_timm, tmp_path):
    image = scene()
    if method == "cyclegan":
        result = CycleGan(with_fixed_weights(Generator(4, 1)), size=48)(image)
    else:
        features = write_timm(tmp_path / "net", "test_resnet", with_fixed_weights(timm.create_model("test_resnet")))
        result = StyleTransfer(features, size=64, steps=4, device="cpu")(image, scene(seed=1)[::-1, :, ::-1] // 2 + 90)
    (structure,) = check_structure(image, result, [(40, 26, 12, 12)])
    found = [*result.reshape(2, -1, 3).mean(axis=1).flat, 100 * structure.score, 100 * structure.contrast]
    found = np.round(found, 1).tolist()
    advice = f"stylised images changed: raise STYLIZER_VERSION, and record it here with {method!r}: {found}"
    assert found == pytest.approx(RECORDED[method], abs=1), advice
    assert STYLIZER_VERSION == RECORDED_VERSION, advice
