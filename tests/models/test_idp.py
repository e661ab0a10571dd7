import pytest
import torch
from torchvision.ops import box_iou

from advsynth.errors import InputError
from advsynth.models.checkpoint import load_model, save_model, start_detector
from advsynth.models.factory import build_model
from advsynth.models.idp import Dlie, FrontEnd, RoutingAttention, RoutingLosses, Tra, inner_iou, weather_factors
from advsynth.models.idp.filters import apply_filters

FCOS = {"name": "fcos", "backbone": "test_resnet", "width": 64, "head_convs": 1}
MIXED = [
    ("cpu", torch.bfloat16),
    pytest.param("cuda", torch.bfloat16, marks=pytest.mark.cuda),
    pytest.param("cuda", torch.float16, marks=pytest.mark.cuda),
]


def targets(device="cpu"):
    boxes, labels = torch.tensor([[8.0, 8, 56, 40]], device=device), torch.tensor([1], device=device)
    return [{"boxes": boxes, "labels": labels}, {"boxes": boxes[:0], "labels": labels[:0]}]


def tra_at(*strengths):
    tra = Tra()
    tra.estimator.fifth.weight.detach().zero_()
    tra.estimator.fifth.bias.detach().copy_(torch.tensor(strengths).logit(1e-6))
    return tra


def test_each_filter_of_tra_removes_its_own_weather():
    scene = torch.full((1, 3, 64, 64), 0.3)
    rainy, snowy = scene.clone(), scene.clone()
    rainy[..., 10:12, 10:12] = snowy[..., 30:36, 30:36] = 0.9
    torch.testing.assert_close(tra_at(0, 0, 0)(rainy)[0], rainy, atol=1e-4, rtol=0)
    torch.testing.assert_close(tra_at(0, 1, 0)(rainy)[0], scene, atol=1e-4, rtol=0)
    torch.testing.assert_close(tra_at(0, 1, 0)(snowy)[0], snowy, atol=1e-4, rtol=0)
    torch.testing.assert_close(tra_at(0, 1, 1)(snowy.maximum(rainy))[0], scene, atol=1e-4, rtol=0)

    scene = torch.rand(1, 3, 128, 128, generator=torch.Generator().manual_seed(0)) * torch.tensor([1, 1, 0]).view(
        3, 1, 1
    )
    scene[..., :16, :] = 0.9
    hazy = scene * 0.5 + 0.9 * 0.5
    assert (tra_at(1, 0, 0)(hazy)[0] - scene).abs().mean() < (hazy - scene).abs().mean() / 4


def test_dlie_starts_as_the_identity_and_follows_the_papers_table():
    dlie, images = Dlie(), torch.rand(1, 3, 9, 7) * 0.5 + 0.1
    torch.testing.assert_close(dlie(images), images)
    neutral, thirds, one = dlie.settings(images), torch.full((3,), 1 / 3), torch.ones(1, 1)

    def filtered(given=images, **changes):
        return apply_filters(given, neutral._replace(**changes), thirds)

    gains, luminance = torch.tensor([[1.2, 1.0, 0.7]]), images.mean(1, keepdim=True)
    torch.testing.assert_close(filtered(white_balance=gains), images * gains[..., None, None])
    torch.testing.assert_close(filtered(gamma=2 * one), images**2)
    torch.testing.assert_close(filtered(contrast=one), images * (1 - (torch.pi * luminance).cos()) / 2 / luminance)
    slopes = torch.tensor([1.5] * 4 + [0.5] * 4).expand(1, 3, 8)
    torch.testing.assert_close(filtered(tone=slopes), torch.minimum(1.5 * images, 0.5 + 0.5 * images))
    edge = torch.tensor([0.3] * 5 + [0.6] * 5).expand(1, 3, 4, 10)
    assert filtered(edge, sharpening=one)[0, 0, 0, [0, 4, 5]].tolist() == pytest.approx([0.3, 0.20625, 0.69375])


@pytest.mark.parametrize(("device", "dtype"), MIXED)
def test_the_filters_are_finite_in_mixed_precision_on_black_white_and_tiny_images(device, dtype):
    front = FrontEnd().to(device)
    for images in (torch.zeros(1, 3, 20, 33), torch.ones(1, 3, 20, 33), torch.rand(2, 3, 1, 2)):
        with torch.autocast(device, dtype):
            filtered = front(images.to(device))
        filtered.mean().backward()
        assert filtered.shape == images.shape
        assert all(each.isfinite().all() for each in (filtered, *(weight.grad for weight in front.parameters())))


def test_a_token_attends_to_the_regions_that_it_is_routed_to_and_no_others():
    torch.manual_seed(0)
    attention, features = RoutingAttention(32, regions=3, top_k=2), torch.randn(1, 32, 7, 5)
    assert torch.equal(attention(features), features)
    routed = attention.route(features)
    assert set(routed.routes.sum(-1).flatten().tolist()) <= {1, 2}
    queries, keys, values = attention.project(attention.norm(features[0].flatten(1).T)).chunk(3, -1)
    local = attention.local_context(values.T.reshape(1, 32, 7, 5))[0].flatten(1).T
    owners = routed.pooling.argmax(0)
    for token in range(35):
        gathered = routed.routes[0, owners[token]][owners]
        weights = (keys[gathered] @ queries[token] / 32**0.5).softmax(0)
        torch.testing.assert_close(routed.tokens[0, token], weights @ values[gathered] + local[token])


def test_the_routing_losses_fall_when_features_show_the_objects():
    torch.manual_seed(0)
    attention, probes = RoutingAttention(16), RoutingLosses(16, 2)
    features = torch.randn(2, 16, 8, 8) * 0.1
    features[0, 0, 1:5, 1:7] = 1
    optimizer, history = torch.optim.Adam([*attention.parameters(), *probes.parameters()], 0.02), []
    for _ in range(40):
        losses = torch.stack(list(probes(attention.route(features), targets(), 8).values())).mean(1)
        optimizer.zero_grad()
        losses.sum().backward()
        optimizer.step()
        history.append(losses.detach())
    assert (history[-1] < history[0] / 2).all()


def test_inner_iou_is_iou_in_dry_weather_and_stricter_in_rain():
    first, second = (
        torch.tensor([[0.0, 0, 10, 10]] * 3),
        torch.tensor([[0.0, 0, 10, 10], [4, 0, 14, 10], [20, 20, 30, 30]]),
    )
    dry, wet = (inner_iou(first, second, *weather_factors(torch.full((3,), value))) for value in (0.0, 1.0))
    torch.testing.assert_close(dry, box_iou(first, second).diagonal())
    assert wet.tolist() == pytest.approx([1, 21 * 1.1 / (98 - 21 * 1.1), 0])


@pytest.mark.parametrize(("device", "dtype"), MIXED)
def test_idp_yolo_has_every_loss_and_teaches_every_part(device, dtype, tmp_path):
    pytest.importorskip("ultralytics")
    torch.manual_seed(0)
    model = build_model({"name": "idp-yolov9t", "class_names": ["a", "b"]}).to(device).train()
    images = torch.rand(2, 3, 64, 90, device=device)
    with torch.autocast(device, dtype):
        losses = model.loss(images, targets(device))
    assert list(losses) == ["box", "class", "distribution", "region", "token", "global", "inner_iou"]
    sum(losses.values()).backward()
    assert all(loss.isfinite() and loss > 0 for loss in losses.values())
    for part in (model.front.tra, model.front.dlie, model.attention, model.probes):
        assert 0 < sum(weight.grad.abs().sum() for weight in part.parameters()) < torch.inf
    save_model(model, tmp_path / "model.safetensors")
    with torch.no_grad():
        torch.testing.assert_close(
            load_model(tmp_path, device).net(images[..., :64])[0], model.eval().net(images[..., :64])[0]
        )


def test_idp_yolo_with_every_part_off_is_yolo(tmp_path):
    pytest.importorskip("ultralytics")
    plain, images = build_model({"name": "yolov9t", "class_names": ["a", "b"]}).train(), torch.rand(2, 3, 64, 64)
    save_model(plain, tmp_path / "model.safetensors")
    off = {"tra": False, "dlie": False, "routing": False, "inner_iou_weight": 0}
    model, _ = start_detector({"name": "idp-yolov9t", "class_names": ["a", "b"], **off}, str(tmp_path))
    torch.testing.assert_close(model.train().loss(images, targets()), plain.loss(images, targets()))


def test_the_filters_go_in_front_of_another_detector_and_learn_from_it(tmp_path):
    plain = build_model({**FCOS, "class_names": ["a", "b"]})
    save_model(plain, tmp_path / "model.safetensors")
    spec = {"name": "idp", "detector": {"name": "fcos"}, "class_names": ["a", "b"]}
    model, _ = start_detector(spec, str(tmp_path))
    torch.testing.assert_close(model.detector.state_dict(), plain.state_dict())
    sum(model.train().loss(torch.rand(2, 3, 50, 70), targets()).values()).backward()
    assert model.front.tra.estimator.fifth.bias.grad.all()

    save_model(model, tmp_path / "model.safetensors")
    torch.testing.assert_close(load_model(tmp_path).state_dict(), model.state_dict())
    other_classes, _ = start_detector(spec | {"class_names": ["c"]}, str(tmp_path))
    torch.testing.assert_close(other_classes.front.state_dict(), model.front.state_dict())
    with pytest.raises(InputError, match="not a detector"):
        build_model(spec | {"detector": {"name": "aod-net"}})


def test_on_crops_the_detector_behind_the_filters_is_built_as_it_would_be_alone():
    spec = {"name": "idp", "detector": FCOS, "class_names": ["a"]}
    assert start_detector(spec, "none", on_crops=True)[0].spec["detector"]["head_norm"] is False
    with pytest.raises(InputError, match="cannot be idp again"):
        start_detector(spec | {"detector": {"name": "idp"}}, "none", on_crops=True)
