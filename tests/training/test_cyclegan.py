import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from advsynth.errors import InputError, OutputError
from advsynth.models.checkpoint import load_model
from advsynth.stylize import CycleGan
from advsynth.training import load_config, train
from advsynth.training.optimizers import lr_multiplier
from advsynth.training.tasks.cyclegan import ImagePool

TINY = {
    "model": {"width": 4, "blocks": 1, "discriminator_width": 4, "discriminator_layers": 1},
    "data": {"size": 20, "crop": 16},
    "loss.pool": 3,
    "schedule.steps": 6,
    "validations": 2,
}


def scene(seed=0):
    """Textured sky over ground, with one object on the horizon."""
    image = np.empty((64, 96, 3), np.float32)
    image[:32], image[32:] = (120, 170, 230), (90, 110, 70)
    image += cv2.GaussianBlur(np.random.default_rng(seed).normal(0, 12, (64, 96)), (0, 0), 1)[..., None]
    cv2.circle(image, (46, 32), 5, (170, 30, 30), -1)
    return image.clip(0, 255).astype(np.uint8)


@pytest.fixture
def run(tmp_path):
    for index in range(4):
        for name, image in (("clear", scene(seed=index) // 2), ("fog/train", scene(seed=9 + index) // 4 + 170)):
            (tmp_path / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(tmp_path / name / f"{index}.png")

    def run(out="run", changes=None, **options):
        changes = TINY | {"data.source": tmp_path / "clear", "data.adverse": tmp_path / "fog"} | (changes or {})
        return train(
            "cyclegan", out=tmp_path / out, changes=changes, **{"device": "cpu", "precision": "fp32"} | options
        )

    return run


def test_it_learns_a_veil_and_draws_sheets(run, tmp_path):
    run(changes={"schedule.steps": 100, "optimizer.lr": 0.005, "loss.cycle": 2})
    clear = scene(seed=20) // 2
    assert CycleGan(tmp_path / "run", device="cpu")(clear).mean() > clear.mean() + 80
    assert CycleGan(tmp_path / "run/to-clear.safetensors", device="cpu")(clear // 2 + 170).mean() < 120
    assert sorted(path.name for path in (tmp_path / "run/samples").iterdir()) == ["001.jpg", "002.jpg"]


def test_a_stopped_run_resumes_to_the_same_weights(run, tmp_path):
    def stop(stage, done, total):
        if done == 5:
            raise KeyboardInterrupt

    run("straight")
    with pytest.raises(KeyboardInterrupt):
        run(on_progress=stop)
    said = []
    run(on_message=said.append)
    assert "resuming after step 3 of 6" in said
    straight, resumed = (load_model(tmp_path / name).state_dict() for name in ("straight", "run"))
    torch.testing.assert_close(straight, resumed, rtol=0, atol=0)
    Image.fromarray(scene()).save(tmp_path / "fog/train/0.png")
    with pytest.raises(OutputError, match="have changed"):
        run()


def test_held_out_and_broken_images_are_not_learned_from(run, tmp_path):
    (tmp_path / "fog/test").mkdir()
    Image.fromarray(scene()).save(tmp_path / "fog/test/a.png")
    (tmp_path / "clear/0.png").write_bytes((tmp_path / "clear/0.png").read_bytes()[:500])
    (result,) = run(precision="bf16").runs
    assert result.about["adverse_images"] == 4
    assert ["0.png" in reason for reason in result.skipped] == [True]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data.adverse": None}, "--adverse is missing"),
        ({"data.crop": 32}, "needs a size"),
        ({"data.crop": 18}, "crop"),
    ],
)
def test_bad_settings_are_named(run, changes, message):
    with pytest.raises(InputError, match=message):
        run(changes=changes)


def test_the_preset_is_the_papers():
    config = load_config("cyclegan")
    assert (config.model.blocks, config.batch_size, config.schedule.epochs, config.optimizer.name) == (
        9,
        2,
        100,
        "adam",
    )
    assert [lr_multiplier(config.schedule, step, 100) for step in (0, 50, 75)] == [1, 1, 0.5]


def test_the_pool_fills_and_then_swaps_half_of_the_time():
    torch.manual_seed(0)
    pool = ImagePool(5, 1)
    shown = pool(torch.arange(400.0).view(-1, 1, 1, 1).expand(-1, 3, 1, 1))[:, 0, 0, 0].numpy()
    assert list(shown[:5]) == [0, 1, 2, 3, 4]
    assert 0.4 < (shown < np.arange(400)).mean() < 0.6
    assert sorted([*shown[5:], *pool.images[:, 0, 0, 0].tolist()]) == list(range(400))


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_it_learns_on_cuda_in_mixed_precision(run, tmp_path, precision):
    changes = {"schedule.steps": 100, "optimizer.lr": 0.005, "loss.cycle": 2}
    run(changes=changes, device="cuda", precision=precision, workers=0)
    assert CycleGan(tmp_path / "run", device="cuda")(scene() // 2).mean() > scene().mean() / 2 + 60
