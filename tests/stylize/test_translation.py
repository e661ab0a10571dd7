import argparse

import numpy as np
import pytest
import torch
from torch import nn

from advsynth.errors import InputError
from advsynth.models.cyclegan import Discriminator, Generator, load_generator
from advsynth.stylize import CycleGan
from advsynth.stylize.translation import translate


class Residual(nn.Module):
    def __init__(self, width, norm, dropout):
        super().__init__()
        first, second = ([nn.ReflectionPad2d(1), nn.Conv2d(width, width, 3), norm(width)] for _ in range(2))
        self.conv_block = nn.Sequential(*first, nn.ReLU(), *[nn.Dropout()] * dropout, *second)

    def forward(self, maps):
        return maps + self.conv_block(maps)


def reference(blocks=6, dropout=False, norm=nn.InstanceNorm2d):
    """A generator with the layer numbers of the reference implementation, from torch's own modules."""
    torch.manual_seed(0)
    layers = [nn.ReflectionPad2d(3), nn.Conv2d(3, 4, 7), norm(4), nn.ReLU()]
    for width in (4, 8):
        layers += [nn.Conv2d(width, 2 * width, 3, 2, 1), norm(2 * width), nn.ReLU()]
    layers += [Residual(16, norm, dropout) for _ in range(blocks)]
    for width in (8, 4):
        layers += [nn.ConvTranspose2d(2 * width, width, 3, 2, 1, 1), norm(width), nn.ReLU()]
    return nn.ModuleDict({"model": nn.Sequential(*layers, nn.ReflectionPad2d(3), nn.Conv2d(4, 3, 7), nn.Tanh())}).eval()


@pytest.mark.parametrize(("blocks", "dropout", "old"), [(6, False, False), (9, True, False), (9, False, True)])
def test_a_reference_generator_gives_the_same_picture(tmp_path, scene, blocks, dropout, old):
    network = reference(blocks, dropout)
    state = network.state_dict()
    if old:
        state |= {"model.2.running_mean": torch.ones(4), "model.2.num_batches_tracked": torch.tensor(3)}
        state = {f"module.{key}": value for key, value in reversed(state.items())}
    torch.save(state, tmp_path / "latest_net_G_A.pth", _use_new_zipfile_serialization=not old)
    wanted = network.model(torch.tensor(scene()).permute(2, 0, 1)[None] / 127.5 - 1)[0].permute(1, 2, 0)
    assert np.abs(CycleGan(tmp_path, device="cpu")(scene()) - (wanted.detach().numpy() + 1) * 127.5).max() < 0.6


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (lambda: reference(norm=nn.BatchNorm2d).state_dict(), "instance normalisation"),
        (lambda: Discriminator(4).state_dict(), "not a CycleGAN ResNet generator"),
        (lambda: reference().state_dict() | {"model.1.weight": torch.ones(4, 1, 7, 7)}, "for RGB"),
        (lambda: reference().state_dict() | {"model.1.weight": torch.full((4, 3, 7, 7), torch.nan)}, "not finite"),
        (lambda: argparse.Namespace(), "more than weights"),
        (lambda: [1], "no named weights"),
    ],
)
def test_other_files_are_refused(tmp_path, saved, message):
    torch.save(saved(), tmp_path / "other.pth")
    with pytest.raises(InputError, match=message):
        CycleGan(tmp_path / "other.pth", device="cpu")


def test_missing_and_truncated_files_are_refused(tmp_path, write_generator):
    with pytest.raises(InputError, match="advsynth train cyclegan"):
        CycleGan(tmp_path, device="cpu")
    file = write_generator(tmp_path / "model.safetensors")
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        CycleGan(tmp_path, device="cpu")


def test_the_default_networks_have_the_papers_sizes():
    with torch.device("meta"):
        generator, judge = Generator(), Discriminator()
        assert judge(torch.empty(1, 3, 256, 256)).shape == (1, 1, 30, 30)
    assert [round(sum(each.numel() for each in net.parameters()) / 1e6, 2) for net in (generator, judge)] == [
        11.37,
        2.76,
    ]


@pytest.mark.parametrize("shape", [(1, 1), (5, 63), (37, 50)])
def test_any_size_comes_back_the_same(scene, shape):
    assert CycleGan(Generator(4, 1))(scene()[: shape[0], : shape[1]]).shape == (*shape, 3)


@pytest.mark.parametrize(("height", "width", "bands"), [(402, 203, 7), (30, 301, 20)])
def test_bands_give_what_one_pass_gives_and_stay_small(scene, height, width, bands):
    torch.manual_seed(0)
    generator, heights = Generator(4, 2), []
    # Dark above and bright below, so that no band has the statistics of the whole.
    image = (np.tile(scene(), (7, 4, 1))[:height, :width] * np.linspace(0.1, 1, height)[:, None, None]).astype(np.uint8)
    whole = translate(generator, image).astype(int)
    for layer in (generator.stem, generator.head):
        layer.register_forward_pre_hook(lambda _, given: heights.append(given[0].shape[2]))
    assert np.abs(translate(generator, image, height * width // bands) - whole).max() <= 1
    assert max(heights) <= height / bands + 20


@pytest.mark.cuda
def test_cuda_agrees_with_the_cpu_whole_and_in_bands(tmp_path, scene, write_generator):
    file = write_generator(tmp_path / "g.safetensors")
    on_cpu = CycleGan(file, device="cpu")(scene()).astype(int)
    assert np.abs(CycleGan(file, device="cuda")(scene()) - on_cpu).mean() < 0.5
    assert np.abs(translate(load_generator(file).cuda(), scene(), 2000) - on_cpu).mean() < 0.5
