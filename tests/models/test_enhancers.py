import numpy as np
import pytest
import torch

import advsynth
from advsynth.models.backbone import ResNetFeatures
from advsynth.models.checkpoint import load_model, save_model
from advsynth.models.enhancers.base import unveil
from advsynth.models.enhancers.dcpdn import EdgeLoss, JointDiscriminator
from advsynth.models.factory import build_model

DCPDN = {
    "name": "dcpdn",
    "input_size": 64,
    "width": 4,
    "growth": 4,
    "layers": 1,
    "airlight_width": 2,
    "airlight_px": 32,
}
SPECS = [
    DCPDN,
    DCPDN | {"blend": "linear"},
    {"name": "aod-net"},
    {"name": "restorer", "width": 4},
    {"name": "dark-channel"},
]


def as_batch(array):
    return torch.from_numpy(np.atleast_3d(array).astype(np.float32)).permute(2, 0, 1)[None]


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec["name"])
def test_each_takes_any_size_and_comes_back_from_a_checkpoint(spec, tmp_path):
    model = build_model(spec).eval()
    save_model(model, tmp_path / "model.safetensors")
    again = load_model(tmp_path)
    for images in (torch.rand(1, 3, 1, 1), torch.rand(2, 3, 37, 70), torch.zeros(1, 3, 130, 3)):
        restored = model(images)
        assert restored.shape == images.shape
        assert restored.isfinite().all()
        assert torch.equal(again(images), restored)


@pytest.mark.parametrize(("blend", "other"), [("linear", "srgb"), ("srgb", "linear")])
def test_unveil_inverts_the_renderers_haze_only_in_its_own_colour_space(blend, other):
    clear = np.random.default_rng(0).random((24, 32, 3), np.float32)
    depth = advsynth.Depth.from_metres(np.linspace(5, 30, 24)[:, None].repeat(32, 1))
    out = advsynth.render(clear, advsynth.Haze(beta=0.045, airlight=0.8), depth, blend=blend)
    layers = [as_batch(each) for each in (out.image, out.transmission, out.airlight_map)]
    assert (unveil(*layers, blend) - as_batch(clear)).abs().mean() < 2e-3
    assert (unveil(*layers, other) - as_batch(clear)).abs().mean() > 3e-2


def test_the_dark_channel_prior_clears_a_scene_that_obeys_it():
    scene = torch.rand(1, 3, 200, 200, generator=torch.Generator().manual_seed(0))
    scene[:, 2], scene[..., :20, :] = 0, 0.85
    hazy = scene * 0.4 + 0.85 * 0.6
    restored = build_model({"name": "dark-channel", "input_size": 100})(hazy)
    assert (restored - scene)[..., 70:, :].abs().mean() < (hazy - scene).abs().mean() / 5


def test_aod_net_has_its_published_size():
    assert sum(weight.numel() for weight in build_model({"name": "aod-net"}).parameters()) == 1761


def test_the_edge_loss_tells_a_blurred_edge_from_an_offset():
    truth = torch.zeros(1, 1, 32, 32)
    truth[..., 16:] = 1
    edges = EdgeLoss(ResNetFeatures("test_resnet")).train()
    offset, blurred = edges(truth + 0.1, truth), edges(torch.nn.functional.avg_pool2d(truth, 3, 1, 1), truth)
    assert offset["l2"] == pytest.approx(51.2)
    assert offset["gradient"] < 0.1 < blurred["gradient"]
    assert edges(truth, truth)["feature"] < 0.1 < blurred["feature"]
    assert not any(weight.requires_grad for weight in edges.parameters())


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ("cpu", torch.bfloat16),
        *(pytest.param("cuda", each, marks=pytest.mark.cuda) for each in (torch.bfloat16, torch.float16)),
    ],
)
@pytest.mark.parametrize("spec", SPECS[:4], ids=lambda spec: spec["name"])
def test_each_is_finite_in_mixed_precision(spec, device, dtype):
    model, judge = build_model(spec).to(device).train(), JointDiscriminator(4).to(device)
    images = torch.cat([torch.rand(1, 3, 30, 20), torch.zeros(1, 3, 30, 20)]).to(device)
    with torch.autocast(device, dtype):
        restored = model(images)
        loss = restored.square().mean() + judge.loss(images[:, :1], restored, true=True)
    loss.backward()
    assert restored.dtype == torch.float32
    assert all(weight.grad.isfinite().all() for weight in model.parameters())
