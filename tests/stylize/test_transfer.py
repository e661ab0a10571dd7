import cv2
import numpy as np
import pytest
import torch
from torch import nn

from advsynth.errors import InputError, ModelUnavailableError
from advsynth.models.style_features import load_style_features
from advsynth.stylize import StyleTransfer, check_structure
from advsynth.stylize.arrays import carry_change, scaled, to_tensor
from advsynth.stylize.transfer import feature_files, gram

RAIN = cv2.blur(np.random.default_rng(0).normal(160, 60, (64, 96)), (1, 7)).clip(0, 255).astype(np.uint8)
RAIN = RAIN[..., None].repeat(3, 2)


def test_vgg19_is_read_at_gatys_layers(tmp_path, write_timm):
    from torchvision.models import vgg

    whole = nn.ModuleDict({"features": vgg.make_layers(vgg.cfgs["E"])})
    for layer in whole.features:
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    network = load_style_features(write_timm(tmp_path / "vgg", "vgg19", whole), "vgg")
    places = {"relu1_1": 1, "relu2_1": 6, "relu3_1": 11, "relu4_1": 20, "relu4_2": 22, "relu5_1": 29}
    assert network.content_layer == "relu4_2"
    assert network.style_layers == [name for name in places if name != "relu4_2"]
    image = torch.rand(1, 3, 32, 32)
    normalised = (image - torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)) / torch.tensor([0.229, 0.224, 0.225]).view(
        3, 1, 1
    )
    maps = network(image)
    assert maps.keys() == places.keys()
    for name, place in places.items():
        torch.testing.assert_close(maps[name], whole.features[: place + 1](normalised))
    assert StyleTransfer(tmp_path / "vgg", steps=2, device="cpu")(RAIN[:9, :20], RAIN).shape == (9, 20, 3)


def test_a_served_resnet_moves_the_gram_matrices_to_the_style_and_keeps_the_object(scene):
    try:
        files = feature_files("timm/resnet18.a1_in1k")
    except ModelUnavailableError as error:
        pytest.skip(str(error))
    network = load_style_features(files.folder, files.name)

    def distance(image):
        own, wanted = (network(to_tensor(each, torch.device("cpu"))) for each in (image, RAIN))
        return sum(float((gram(own[name]) - gram(wanted[name])).norm() / gram(wanted[name]).norm()) for name in own)

    barely, result = (StyleTransfer(files.name, steps=steps, device="cpu")(scene(), RAIN) for steps in (2, 30))
    assert distance(result) < 0.7 * distance(barely) < 0.7 * distance(scene())
    assert check_structure(scene(), result, [(40, 26, 12, 12)])[0].intact


def test_the_fast_mode_takes_the_tone_and_keeps_one_pixel_lines(features, scene):
    image = cv2.resize(scene(), (900, 600))
    image[100:250, 700] = 0
    with torch.inference_mode():
        result = StyleTransfer(features, fast=True, steps=4, device="cpu")(image, RAIN).astype(int)
    assert abs(result.mean() - RAIN.mean()) < 10 < abs(image.mean() - RAIN.mean())
    line = result[120:230, 697:704].mean(axis=(0, 2))
    assert min(line[2], line[4]) - line[3] > 15
    assert np.ptp(np.delete(line, 3)) < 3


def test_a_change_of_tone_is_carried_without_a_halo(scene):
    image = cv2.resize(scene(), (768, 512), interpolation=cv2.INTER_NEAREST)
    small = scaled(image, 128 / 768)
    assert np.array_equal(carry_change(image, small, small), image)
    carried = carry_change(image, small, (0.4 * small + 120).round().astype(np.uint8))
    assert np.abs(carried - (0.4 * image + 120)).max() < 3


@pytest.mark.parametrize("image", [np.zeros((1, 1, 3), np.uint8), np.full((40, 3, 3), 255, np.uint8)])
def test_flat_and_tiny_images_take_the_styles_tone(features, image):
    result = StyleTransfer(features, steps=3, device="cpu")(image, RAIN)
    assert result.shape == image.shape
    assert abs(result.mean() - RAIN.mean()) < 40


def test_bad_input_is_named(features, tmp_path, write_timm):
    with pytest.raises(InputError, match="RGB array of uint8, not float64"):
        StyleTransfer(features, device="cpu")(RAIN / 255, RAIN)
    with pytest.raises(InputError, match="steps"):
        StyleTransfer(features, steps=0)
    with pytest.raises(ModelUnavailableError, match="--features"):
        StyleTransfer(tmp_path)
    with pytest.raises(InputError, match="does not hold the weights"):
        StyleTransfer(write_timm(tmp_path / "a", "test_resnet", nn.Linear(1, 1)))
    with pytest.raises(InputError, match="VGG or ResNet"):
        StyleTransfer(write_timm(tmp_path / "b", "vit_base_patch16_224", nn.Linear(1, 1)))


@pytest.mark.cuda
def test_cuda_repeats_itself_and_agrees_with_the_cpu(features, scene):
    on_gpu = StyleTransfer(features, steps=10, device="cuda")
    result = on_gpu(scene(), RAIN)
    assert np.array_equal(result, on_gpu(scene(), RAIN))
    assert np.abs(result - StyleTransfer(features, steps=10, device="cpu")(scene(), RAIN).astype(int)).mean() < 5
