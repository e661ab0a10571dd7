import json
import signal
import statistics
import subprocess
import sys
from dataclasses import dataclass

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from advsynth import PixelEffect
from advsynth.errors import InputError, OutputError
from advsynth.evaluation import evaluate
from advsynth.models.checkpoint import load_model, read_tensors
from advsynth.models.fcos import Fcos
from advsynth.recipes.documents import write_yaml
from advsynth.training import load_config, train
from advsynth.training.loop import DivergedError
from advsynth.training.tasks.detection import DetectionTask

KILLED_AT_STEP_3 = """
import os, sys
from advsynth.training import train
train(sys.argv[1], out=sys.argv[2], device="cpu", precision="fp32",
      on_progress=lambda stage, done, total: (stage, done) == ("training", 3) and os.kill(os.getpid(), 9))
"""


def run(config, out, **options):
    return train(config, out=out, device="cpu", precision="fp32", **options)


def weights(folder):
    return read_tensors(folder / "model.safetensors")[0]


def stop_at(step):
    def on_progress(stage, done, total):
        if (stage, done) == ("training", step):
            raise KeyboardInterrupt

    return on_progress


def test_a_killed_run_resumes_to_the_same_weights(tiny, tmp_path, pytestconfig):
    config = tiny({"schedule.steps": 6, "validations": 3}, "faster-rcnn")  # It samples its regions at random.
    (tmp_path / "config.yaml").write_text(write_yaml(config.to_record()))
    command = [sys.executable, "-c", KILLED_AT_STEP_3, tmp_path / "config.yaml", tmp_path / "killed"]
    assert subprocess.run(command, cwd=pytestconfig.rootpath).returncode == -signal.SIGKILL

    said = []
    resumed = run(config, tmp_path / "killed", on_message=said.append)
    whole = run(config, tmp_path / "whole")
    assert "resuming after step 2 of 6" in said
    torch.testing.assert_close(weights(tmp_path / "killed"), weights(tmp_path / "whole"), rtol=0, atol=0)
    assert resumed.runs[0].validations == whole.runs[0].validations


@pytest.mark.parametrize("optimizer", ["adamw", "radam", "sgd"])
def test_resuming_with_other_workers_and_live_weather_changes_nothing(optimizer, tiny, tmp_path):
    weather = {
        "recipe": {"conditions": {"haze": {"effects": [{"effect": "Haze", "visibility_m": {"uniform": [40, 400]}}]}}}
    }
    config = tiny(
        {"schedule.steps": 4, "validations": 2, "accumulate": 2, "optimizer.name": optimizer, "weather": weather}
    )
    with pytest.raises(KeyboardInterrupt):
        run(config, tmp_path / "stopped", on_progress=stop_at(3))
    run(config, tmp_path / "stopped", workers=2 * (optimizer == "adamw"))
    run(config, tmp_path / "whole")
    torch.testing.assert_close(weights(tmp_path / "stopped"), weights(tmp_path / "whole"), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("changes", "normalised"),
    [({}, True), ({"data.crop": 48}, False), ({"data.crop": 48, "model.head_norm": True}, True)],
)
def test_fcos_on_crops_has_no_statistics_of_the_whole_input(changes, normalised, tiny, tmp_path):
    run(tiny(changes), tmp_path)
    layers = load_model(tmp_path).modules()
    assert any(isinstance(layer, torch.nn.GroupNorm) for layer in layers) == normalised


def test_a_network_that_has_normalisation_keeps_it_on_crops(tiny, tmp_path, monkeypatch):
    config = tiny({"data.crop": 48, "schedule.steps": 4, "validations": 2})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Fcos, "spec_for_crops", dict)
        run(config, tmp_path / "stopped", on_progress=stop_at(3))
    run(config, tmp_path / "stopped")
    run(tiny({"data.crop": 48, "model.weights": tmp_path / "stopped"}), tmp_path / "onward")
    assert all("head_norm" not in load_model(tmp_path / name).spec for name in ("stopped", "onward"))


def test_two_processes_learn_what_one_does_in_two_passes(tiny, tmp_path, monkeypatch):
    same = {"batch_size": 4, "model.freeze_norm": True, "optimizer.name": "sgd", "optimizer.lr": 0.01}
    said = []
    monkeypatch.chdir(tmp_path)
    half = run(tiny(same | {"batch_size": 2}), None)
    two = run(tiny(same), None, processes=2, on_message=said.append)
    one = run(tiny(same | {"accumulate": 2}), tmp_path / "one")
    assert two.out.as_posix() == "runs/detection-2"
    assert sum("on 2 x cpu" in line for line in said) == 1
    torch.testing.assert_close(weights(two.out), weights(tmp_path / "one"), rtol=0, atol=1e-6)
    assert two.runs[0].validations[0]["loss"] == pytest.approx(one.runs[0].validations[0]["loss"])
    with pytest.raises(AssertionError):
        torch.testing.assert_close(weights(two.out), weights(half.out), rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda loss: loss * torch.nan, "the box loss became nan at step 4"),
        (lambda loss: (loss - loss.detach()).abs().sqrt(), "a weight is not finite after step 4"),
    ],
)
def test_divergence_stops_the_run_and_keeps_the_last_checkpoint(spoil, message, tiny, tmp_path, monkeypatch):
    sound = DetectionTask.losses

    def losses(task, batch, done):
        for name, named in sound(task, batch, done):
            yield name, named | {"box": spoil(named["box"])} if done >= 0.75 else named

    monkeypatch.setattr(DetectionTask, "losses", losses)
    with pytest.raises(DivergedError, match=message):
        run(tiny({"schedule.steps": 4, "validations": 2}), tmp_path)
    assert read_tensors(tmp_path / "state.safetensors")[1]["journal"]["step"] == 2
    assert all(value.isfinite().all() for value in weights(tmp_path).values())


def test_a_finished_run_has_its_files_and_is_not_trained_again(tiny, tmp_path):
    config = tiny({"schedule.steps": 3, "validations": 3})
    first = run(config, tmp_path).runs[0]
    assert load_config(tmp_path / "config.yaml") == config
    best = max(first.validations, key=lambda validation: validation["figures"]["all"]["map50_95"])
    assert read_tensors(tmp_path / "best.safetensors")[1]["training"]["step"] == best["step"]
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    logged = [event.value for event in events.Scalars("loss/total")]
    assert logged == pytest.approx([validation["loss"] for validation in first.validations])
    assert [event.step for event in events.Scalars("val-all/map50")] == [1, 2, 3]
    assert run(config, tmp_path, on_progress=lambda *_: pytest.fail("trained again")).runs == [first]


def test_evaluate_gives_the_same_score_on_the_listed_images(tiny, tmp_path):
    config = tiny({"schedule.steps": 4, "data.val_share": 0.5})
    trained = run(config, tmp_path / "run").runs[0]
    scored = evaluate(trained.folder / "val.json", trained.folder, device="cpu", count_flops=False)
    assert len(scored.scores.matches.images) == trained.about["val_images"] == 6 - trained.about["train_images"]
    assert scored.map50 == pytest.approx(trained.figures["all"]["map50"])
    assert scored.map50 > 0


def test_arms_and_seeds_give_means_deviations_and_changes(tiny, tmp_path):
    compare = {"rate": {"slow": {"optimizer.lr": 1e-4}, "fast": {"optimizer": {"lr": 1e-2}}}}
    results = run(tiny({"seeds": [1, 2], "compare": compare, "data.val_share": 0}), tmp_path)
    written = json.loads((tmp_path / "results.json").read_text())
    assert [each["folder"] for each in written["runs"]] == ["slow/seed-1", "slow/seed-2", "fast/seed-1", "fast/seed-2"]
    slow, fast = ([each.figures["all"]["map50"] for each in results.runs[at : at + 2]] for at in (0, 2))
    assert len({*slow, *fast}) == 4
    assert written["summary"]["slow"]["all"]["map50"]["change_percent"] is None
    assert written["summary"]["fast"]["all"]["map50"] == pytest.approx(
        {
            "mean": sum(fast) / 2,
            "deviation": statistics.stdev(fast),
            "change_percent": 100 * (sum(fast) / sum(slow) - 1),
        }
    )


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"compare": {"x": {"a": {}, "b": {"data.conditions": ["snow"]}}}}, {}, "unknown condition 'snow'"),
        ({"batch_size": 3, "accumulate": 2}, {}, "does not divide evenly"),
        ({"model.widht": 64}, {}, "did you mean 'width'"),
        ({"model.class_weights": [1, 2]}, {}, "unknown fcos option 'class_weights'"),
        ({"weather.recipe": "hazy"}, {}, "did you mean 'haze'"),
        ({}, {"precision": "fp16"}, "needs a CUDA device"),
        ({"data.source": None}, {}, "--data SRC"),
    ],
)
def test_faults_are_found_before_anything_is_written(changes, options, message, tiny, tmp_path):
    with pytest.raises(InputError, match=message):
        train(tiny(changes), out=tmp_path / "run", device="cpu", **options)
    assert not (tmp_path / "run").exists()


def test_a_broken_image_is_named_and_the_rest_are_used(tiny, make_shapes, tmp_path):
    source = make_shapes()
    (source / "images/2.png").write_bytes((source / "images/2.png").read_bytes()[:2000])
    said = []
    config = tiny({"data.source": source, "data.val_share": 0, "schedule.epochs": 1})
    (skipped,) = run(config, tmp_path / "run", on_message=said.append).runs[0].skipped
    assert "2.png" in skipped
    assert {f"warning: not trained on {skipped}", f"warning: not validated on {skipped}"} <= set(said)


def test_broken_images_are_reported_whichever_process_meets_them(tiny, make_shapes, tmp_path):
    source = make_shapes()
    for name in ("2.png", "3.png", "4.png", "5.png"):
        (source / "images" / name).write_bytes((source / "images" / name).read_bytes()[:2000])
    changes = {"data.source": source, "data.val": make_shapes("val", seed=1), "batch_size": 6, "schedule.steps": 1}
    assert len(run(tiny(changes), tmp_path / "run", processes=2).runs[0].skipped) == 4


def test_a_run_can_start_from_another(tiny, tmp_path):
    run(tiny(), tmp_path / "first")
    again = {"model.weights": tmp_path / "first", "model.frozen_stages": 5, "data.classes": ["blue"]}
    run(tiny(again | {"model.width": None}), tmp_path / "second")
    first, second = load_model(tmp_path / "first"), load_model(tmp_path / "second")
    assert second.class_names == ["blue"]
    torch.testing.assert_close(second.resnet.state_dict(), first.resnet.state_dict(), rtol=0, atol=0)


def test_a_users_own_effect_is_rendered_and_its_version_is_part_of_the_run(tiny, tmp_path, monkeypatch):
    seen = []

    @dataclass(frozen=True)
    class Negative(PixelEffect):
        def apply(self, image, depth, rng):
            seen.append(image.shape)
            return 1 - image

    config = tiny({"weather": {"recipe": {"conditions": {"odd": {"effects": [{"effect": "Negative"}]}}}, "share": 1}})
    (result,) = run(config, tmp_path, effects=[Negative]).runs
    assert len(seen) == 4 + result.about["val_images"]
    monkeypatch.setattr(Negative, "VERSION", 2)
    with pytest.raises(OutputError, match=r"effects\.Negative was 1 and is now 2"):
        run(config, tmp_path, effects=[Negative])
