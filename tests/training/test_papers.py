import numpy as np
import pytest
import torch
from PIL import Image

from advsynth.errors import InputError
from advsynth.models.checkpoint import load_model
from advsynth.models.enhancers.base import unveil
from advsynth.recipes import draw, load_recipe
from advsynth.synthesis import generate
from advsynth.training import load_config, train
from advsynth.training.loading import arms_of

SLIM_DCPDN = {"model.width": 4, "model.growth": 4, "model.layers": 1, "model.airlight_width": 2}
SLIM_DCPDN |= {"dcpdn.edge_weights": "none", "dcpdn.discriminator_width": 4}


def fog(blend="srgb"):
    effects = [{"effect": "Haze", "visibility_m": 100, "airlight": 0.9}]
    return {"blend": blend, "clear_copies": True, "conditions": {"fog": {"plain": True, "effects": effects}}}


@pytest.fixture(scope="module")
def written(shapes, tmp_path_factory):
    out = tmp_path_factory.mktemp("written") / "fog"
    generate(shapes, fog("linear"), out, workers=1, image_format="png", layers=True)
    return out


def enhancing(name, source, changes=None):
    quick = {"data.source": source, "data.size": 48, "batch_size": 2, "schedule.steps": 2, "validations": 1}
    return load_config(f"small-{name}", quick | (SLIM_DCPDN if name == "dcpdn" else {}) | (changes or {}))


def distilling(tiny, changes=None):
    written = tiny().to_record() | {"task": "pcw-udm", "weather": {"recipe": fog(), "share": 1}}
    return load_config(written | {"model": written["model"] | {"name": "fcos-pcw-udm"}}, changes)


def batch_of(task):
    return task.examples.collate([task.examples.load(index, 0) for index in range(2)])


def test_pcw_udm_is_compared_with_both_baselines_over_three_seeds():
    comparison = load_config("paper-pcw-udm-comparison")
    arms = arms_of(comparison)
    clean, mixed = load_config("paper-pcw-udm-clean"), load_config("paper-pcw-udm-baseline")
    assert len(comparison.seeds) == 3
    assert list(arms) == ["baseline-clean", "baseline-mixed", "pcw-udm"]
    assert [config.data.conditions for config in (clean, mixed, *arms.values())] == [("clear",), (), ("clear",), (), ()]
    for config in (clean, mixed, *arms.values()):
        assert (config.model.backbone, config.data.size, config.schedule.epochs) == ("resnet50", 640, 12)
        assert (config.optimizer.name, config.optimizer.lr) == ("sgd", 0.01)
    weights = [(arm.teacher.spatial_weight, arm.teacher.frequency_weight) for arm in arms.values()]
    assert weights == [(0, 0), (0, 0), (0.2, 0.05)]
    branches = [(arm.model.spec.get("pgld", True), arm.model.spec.get("luhd", True)) for arm in arms.values()]
    assert branches == [(False, False), (False, False), (True, True)]


def test_the_clean_baseline_learns_from_clear_images_and_is_scored_in_weather(written, make_task):
    slim = {"model": {"backbone": "test_resnet", "width": 64, "weights": "none"}, "data.size": 96}
    task = make_task(load_config("paper-pcw-udm-clean", slim | {"data.source": written}))
    assert 2 * task.about["train_images"] + task.about["val_images"] == 12
    assert set(task.eval().validate()) == {"all", "clear", "fog"}


def test_pcw_udms_three_severities_lie_about_its_training_weather():
    severities, main = load_recipe("paper-pcw-udm-severities"), load_recipe("paper-pcw-udm")
    assert (severities.blend, severities.splits) == (main.blend, main.splits)
    for weather, middle in (("haze", 0.045), ("rain", 0.0125)):
        names = [f"{weather}-{level}" for level in ("mild", "moderate", "severe")]
        mild, moderate, severe = (draw(severities, 0, name).effects[0] for name in names)
        assert mild.beta < moderate.beta == middle < severe.beta
        assert mild.airlight < moderate.airlight < severe.airlight
        assert all(severities.conditions[name].effects[1:] == main.conditions[weather].effects[1:] for name in names)


@pytest.mark.parametrize("origin", ["workers", "device", "written", "written fog alone"])
def test_the_teacher_is_shown_the_same_view_without_weather(tiny, written, make_task, origin):
    changes = {"weather.render": origin}
    if origin.startswith("written"):
        changes = {"weather.recipe": None, "data.source": written, "data.conditions": origin.split()[1:2]}
    examples = make_task(distilling(tiny, changes | {"data.zoom": [1.1, 1.5]})).examples
    pairs, _ = examples.unpack(examples.collate([examples.load(index, 0) for index in range(len(examples))]))
    brighter = [(pair[:3] - pair[3:]).mean() > 0.05 for pair in pairs]
    assert sum(brighter) == len(pairs) / (2 if origin == "written" else 1)
    # The background is noise, so a shift of one pixel would lose the likeness of the steps between neighbours.
    assert min(torch.corrcoef(pair.diff(dim=2).reshape(2, -1))[0, 1] for pair in pairs) > 0.85


def test_the_teacher_is_the_model_as_it_was_after_its_clear_stage(tiny, make_task):
    task = make_task(distilling(tiny)).train()
    batch, backbone = batch_of(task), task.model.net.backbone
    assert list(next(task.losses(batch, 0.3))[1]) == ["class", "box", "centreness"]
    wanted = {key: value.clone() for key, value in backbone.state_dict().items()}
    losses = next(task.losses(batch, 0.34))[1]
    assert min(losses["spatial"], losses["frequency"]) > 0

    resumed = make_task(distilling(tiny)).train()
    resumed.load_state_dict(task.state_dict())
    next(resumed.losses(batch, 0.9))
    torch.testing.assert_close(resumed.teacher.state_dict(), wanted, rtol=0, atol=0)
    assert not all(map(torch.equal, backbone.state_dict().values(), wanted.values()))


def test_a_named_teacher_is_also_where_the_student_starts(tiny, make_task, tmp_path):
    clear = train(tiny(), out=tmp_path / "clear", device="cpu").runs[0].folder
    config = distilling(tiny, {"teacher": {"checkpoint": clear, "frequency_weight": 0}, "model.weights": "auto"})
    task = make_task(config)
    for backbone in (task.teacher, task.model.net.backbone):
        torch.testing.assert_close(backbone.state_dict(), load_model(clear).net.backbone.state_dict())
    assert list(next(task.losses(batch_of(task), 0))[1])[3:] == ["spatial"]
    student = load_model(train(config, out=tmp_path / "student", device="cpu").runs[0].folder)
    assert all(cleaner.widen.weight.any() for cleaner in student.cleaners)


def test_without_pairs_there_is_no_distillation(tiny, make_task):
    with pytest.raises(InputError, match="needs a clear pair"):
        make_task(distilling(tiny, {"weather.recipe": None}))


@pytest.mark.parametrize("live", [True, False])
def test_dcpdn_is_given_layers_that_explain_the_haze_in_their_own_colour_space(shapes, written, make_task, live):
    changes = {"weather.recipe": fog("srgb") if live else None}
    task = make_task(enhancing("dcpdn", shapes if live else written, changes))
    assert task.model.blend == ("srgb" if live else "linear")
    pair = {key: value.permute(0, 3, 1, 2) for key, value in batch_of(task).items()}
    restored = unveil(pair["image"] / 255, pair["transmission"], pair["airlight"] / 255, task.model.blend)
    assert (restored - pair["clear"] / 255).abs().mean() < 0.02 < 0.1 < (pair["image"] / 255 - restored).abs().mean()


def test_dcpdns_networks_learn_apart_and_then_together(shapes, make_task):
    task = make_task(enhancing("dcpdn", shapes, {"weather.recipe": fog()})).train()
    networks = [task.model.transmission.refine.bias, task.model.airlight.last.bias]

    def reached(loss):
        return [each is not None for each in torch.autograd.grad(loss, networks, retain_graph=True, allow_unused=True)]

    (apart,), together = dict(task.losses(batch_of(task), 0.1)).values(), dict(task.losses(batch_of(task), 0.9))
    assert [reached(loss) for loss in apart.values()] == [[True, False]] * 3 + [[False, True]]
    assert reached(together["enhancer"]["image"]) == reached(together["enhancer"]["adversarial"]) == [True, True]
    assert reached(together["discriminator"]["discriminator"]) == [False, False]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("name", ["dcpdn", "aod-net", "restorer"])
def test_each_enhancer_learns(shapes, tmp_path, name, device):
    changes = {"weather.recipe": fog(), "schedule.steps": 30, "optimizer.lr": 0.005, "data.crop": 32}
    precision = "fp16" if device == "cuda" else "fp32"
    changes |= {"schedule.steps": 120} if device == "cuda" else {}  # The loss scaler skips its first steps.
    run = train(enhancing(name, shapes, changes), out=tmp_path / "run", device=device, precision=precision, workers=0)
    metrics = run.runs[0].figures["all"]
    assert metrics["psnr"] > metrics["input_psnr"] + 3
    assert load_model(tmp_path / "run").spec["name"] == name


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_pcw_udm_trains_on_a_gpu(tiny, tmp_path, precision):
    config = distilling(tiny, {"schedule.steps": 30, "weather.render": "device"})
    train(config, out=tmp_path / "run", device="cuda", precision=precision, workers=0)
    assert load_model(tmp_path / "run").cleaners[0].widen.weight.any()


def test_an_enhancer_trains_on_two_folders_of_unlabelled_images_and_goes_on_from_a_checkpoint(tmp_path, make_task):
    for folder, lift in (("hazy", 60), ("clear", 0)):
        (tmp_path / folder).mkdir()
        for index in range(5):
            pixels = np.random.default_rng(index).integers(0, 180, (40, 30 + 4 * index, 3), np.uint8) + lift
            Image.fromarray(pixels).save(tmp_path / folder / f"{index}.{'png' if lift else 'bmp'}")
    changes = {"weather.recipe": None, "data.clear": tmp_path / "clear"}
    run = train(enhancing("aod-net", tmp_path / "hazy", changes), out=tmp_path / "run", device="cpu").runs[0]
    assert run.figures["all"]["input_psnr"] == pytest.approx(20 * np.log10(255 / 60))
    task = make_task(enhancing("aod-net", tmp_path / "hazy", changes | {"model.weights": run.folder}))
    torch.testing.assert_close(task.model.state_dict(), load_model(run.folder).state_dict())
    with pytest.raises(InputError, match="--layers"):
        make_task(enhancing("dcpdn", tmp_path / "hazy", changes))
    with pytest.raises(InputError, match="has a clear pair"):
        make_task(enhancing("aod-net", tmp_path / "hazy", {"weather.recipe": None}))
