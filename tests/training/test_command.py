import json

import pytest
import torch
import yaml
from typer.testing import CliRunner

from advsynth.cli.app import app
from advsynth.errors import InputError
from advsynth.training import distributed

TINY = "small --backbone test_resnet --weights none --size 96 --batch-size 2 --steps 1 --device cpu"


def advsynth_train(words, *more):
    return CliRunner().invoke(app, ["train", *words.split(), *map(str, more)], catch_exceptions=False)


def test_trains_from_flags_into_the_default_folder(shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = advsynth_train(f"{TINY} --seed 3 --seed 4 --data", shapes)
    assert table.exit_code == 0
    assert (tmp_path / "runs/small/seed-4/model.safetensors").is_file()
    printed = json.loads(advsynth_train(f"{TINY} --seed 3 --seed 4 --json --data", shapes).stdout)
    metric = printed["summary"][""]["all"]["map50"]
    assert f"{metric['mean']:.3f} +/- {metric['deviation']:.3f}" in table.stdout


def test_overwrite_replaces_another_run_and_names_what_it_kept(shapes, tmp_path):
    advsynth_train(f"{TINY} --out", tmp_path, "--data", shapes)
    (tmp_path / "notes.txt").write_text("mine")
    assert (
        "notes.txt in place" in advsynth_train(f"{TINY} --lr 0.1 --overwrite --out", tmp_path, "--data", shapes).stderr
    )


def test_loader_workers_keep_to_the_jobs_own_cores(monkeypatch):
    monkeypatch.setattr(distributed, "usable_cores", lambda: 8)
    assert [distributed.default_loader_workers(torch.device(name), 2) for name in ("cuda", "cpu")] == [3, 0]


@pytest.mark.parametrize("missing", [False, True])
def test_the_status_says_that_an_image_was_skipped(make_shapes, tmp_path, missing):
    source = make_shapes()
    (source / "images/2.png").write_bytes((source / "images/2.png").read_bytes()[:2000])
    if missing:
        (source / "images/2.png").unlink()
    assert advsynth_train(f"{TINY} --set data.val_share=0 --out", tmp_path / "run", "--data", source).exit_code == 1
    assert (tmp_path / "run/model.safetensors").is_file()


def test_flags_reach_the_config():
    flags = "--model rtdetr --size native --crop 64 --weather mixed --depth geometry --epochs 3 --condition rain"
    shown = yaml.safe_load(advsynth_train(f"small {flags} --set optimizer.lr=1e-5 --show").stdout)
    assert "width" not in shown["model"]
    assert [shown["data"][key] for key in ("size", "crop", "conditions")] == ["native", 64, ["rain"]]
    assert (shown["weather"]["recipe"], shown["weather"]["depth"]) == ("mixed", {"source": "geometry"})
    assert (shown["schedule"]["epochs"], shown["optimizer"]["lr"]) == (3, 1e-5)
    assert "name a recipe with --weather" in advsynth_train("small --render device --show").stderr
    assert "paper-rtdetr-rain" in advsynth_train("--list").stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("smal", "did you mean 'small'"),
        ("--set lr", "KEY=VALUE"),
        ("--size big", "or native"),
        ("--epochs 1 --steps 1", "not both"),
    ],
)
def test_faulty_flags(words, message):
    with pytest.raises(InputError, match=message):
        advsynth_train(words)
