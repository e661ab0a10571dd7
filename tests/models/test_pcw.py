import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from advsynth.errors import InputError
from advsynth.models.checkpoint import load_model, save_model, start_detector
from advsynth.models.factory import build_model
from advsynth.models.pcw import Luhd, PcwUdm, Pgld, frequency_loss, spatial_loss

SLIM = {"class_names": ["a"], "backbone": "test_resnet", "width": 64, "head_convs": 1}
MIXED = [
    ("cpu", torch.bfloat16),
    ("cpu", torch.float16),
    pytest.param("cuda", torch.bfloat16, marks=pytest.mark.cuda),
    pytest.param("cuda", torch.float16, marks=pytest.mark.cuda),
]


def woken(module):
    torch.nn.init.normal_(module.widen.weight, std=0.05)
    return module


@pytest.mark.parametrize(
    "options", [{}, {"pgld": False}, {"luhd": False}, {"transform": "dwt"}, {"transform": "fft"}, {"reduction": 1}]
)
def test_it_starts_as_the_identity_and_then_every_weight_learns(options):
    torch.manual_seed(0)
    module, features = PcwUdm(64, **options), torch.randn(2, 64, 7, 10)
    assert torch.equal(module(features), features)
    woken(module)(features).square().sum().backward()
    assert [name for name, weight in module.named_parameters() if not weight.grad.any()] == []


@pytest.mark.parametrize(("device", "dtype"), MIXED)
@pytest.mark.parametrize("transform", ["dtcwt", "dwt", "fft"])
def test_it_is_finite_in_mixed_precision_on_blank_large_and_tiny_maps(device, dtype, transform):
    torch.manual_seed(0)
    module = woken(PcwUdm(64, transform=transform)).to(device)
    for features in (torch.zeros(2, 64, 6, 6), 100 * torch.randn(2, 64, 21, 13) + 100, torch.randn(2, 64, 1, 1)):
        features = features.to(device, dtype).requires_grad_()
        with torch.autocast(device, dtype):
            cleaned, clear = [module(features)], [torch.zeros_like(features)]
            loss = spatial_loss(cleaned, clear) + frequency_loss(cleaned, clear)
        # As a loss scaler would: at a loss of 40,000 the true gradients lie past float16's range.
        (loss / loss.detach().clamp(min=1)).backward()
        assert all(each.isfinite().all() for each in (loss, features.grad, *(w.grad for w in module.parameters())))


def test_pgld_inverts_the_haze_that_it_estimates():
    branch, clean = Pgld(8), torch.randn(4, 2, 8, 5, 5)
    for layer, value in ((branch.transmission[1], 0.4), (branch.airlight[2], 0.8)):
        torch.nn.init.zeros_(layer.weight)
        torch.nn.init.constant_(layer.bias, torch.tensor(value).logit().item())
    torch.testing.assert_close(branch(clean * 0.4 + 0.8 * 0.6), clean)


def test_luhd_shrinks_magnitudes_and_keeps_phases():
    high = torch.randn(2, 6, 1, 8, 9, 9)
    before, after = torch.complex(*high), torch.complex(*Luhd(8)(high).detach())
    kept = after.abs() > 1e-3
    assert 0.5 < kept.float().mean() < 1
    assert (after.abs() < before.abs()).all()
    assert (after / before).angle()[kept].abs().max() < 1e-4


def test_the_frequency_loss_ignores_a_shift_and_the_spatial_loss_does_not():
    maps = torch.randn(1, 2, 8, 8)
    assert frequency_loss([maps], [maps.roll(3, 3)]) < 1e-5 < frequency_loss([maps], [2 * maps])
    assert spatial_loss([maps, maps], [maps + 2, maps]) == pytest.approx(2.0)


def test_it_costs_no_more_than_the_paper_says():
    with torch.device("meta"), FlopCounterMode(display=False) as plain, torch.no_grad():
        fcos = build_model({"name": "fcos", "class_names": ["nest"]}).eval()
        fcos.net.head(levels := fcos.pyramid(torch.empty(1, 3, 640, 640)))
    module = PcwUdm(256)
    with FlopCounterMode(display=False) as added, torch.no_grad():
        for level in levels:
            module(torch.zeros(level.shape))
    assert len(levels) * sum(weight.numel() for weight in module.parameters()) <= 1.1e6
    assert 0 < added.get_total_flops() / plain.get_total_flops() <= 0.06


def test_a_trained_fcos_is_unharmed_by_the_modules(tmp_path):
    plain, images = build_model({"name": "fcos", **SLIM}).eval(), torch.rand(1, 3, 64, 96)
    save_model(plain, tmp_path / "model.safetensors")
    model, _ = start_detector({"name": "fcos-pcw-udm", "class_names": ["a"]}, str(tmp_path))
    save_model(model, tmp_path / "model.safetensors")
    again = load_model(tmp_path)
    assert len(again.cleaners) == 5
    assert all(map(torch.equal, again.pyramid(images), plain.pyramid(images)))
    with pytest.raises(InputError, match="holds fcos-pcw-udm"):
        start_detector({"name": "fcos", "class_names": ["a"]}, str(tmp_path))
