import json
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from advsynth.datasets import read_dataset, read_photo
from advsynth.errors import InputError, OutputError
from advsynth.evaluation import evaluate, stress
from advsynth.evaluation.enhancing import enhance
from advsynth.evaluation.predictors import enhancers
from advsynth.evaluation.predictors.enhancers import load_enhancer
from advsynth.evaluation.quality import psnr
from advsynth.models.checkpoint import save_model
from advsynth.models.factory import build_model
from advsynth.synthesis import generate

FOG = {"blend": "srgb", "clear_copies": True}
FOG["conditions"] = {"fog": {"plain": True, "effects": [{"effect": "Haze", "visibility_m": 60, "airlight": 0.43}]}}


class Vivid(torch.nn.Module):
    """Triples the contrast about the scenes' grey, which undoes some fog. Like a U-Net, it needs even sides."""

    def __init__(self, gain=3.0):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(gain))

    def forward(self, images):
        assert not (self.training or images.size(2) % 32 or images.size(3) % 32)
        return (images - 0.43) * self.gain + 0.43


class Counting:
    def __init__(self, die_after=None):
        self.calls, self.die_after = 0, die_after

    def __call__(self, image):
        if self.calls == self.die_after:
            raise KeyboardInterrupt
        self.calls += 1
        return 255 - image


@pytest.fixture(scope="module")
def foggy(dataset, tmp_path_factory):
    out = tmp_path_factory.mktemp("foggy") / "foggy"
    generate(dataset, FOG, out, workers=1, image_format="png", layers=True)
    return out


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_labels_and_conditions_are_kept_and_pairs_are_scored(foggy, dataset, tmp_path):
    report = enhance(foggy, Vivid(1.5), tmp_path / "out", image_format="png").report
    before, after = read_dataset(foggy).images, read_dataset(tmp_path / "out").images
    assert [(each.source, each.split, each.annotations) for each in after] == [
        (each.source, each.split, each.annotations) for each in before
    ]
    assert all("layers" not in each.extra["advsynth"] for each in after)
    restored = [each for each in after if each.extra["advsynth"]["condition"] == "fog"]
    originals = [read_photo(dataset / each.extra["advsynth"]["source"]).pixels for each in restored]
    metrics = report["quality"]["all"]
    assert metrics["psnr"] == pytest.approx(
        np.mean(list(map(psnr, (read_photo(r).pixels for r in restored), originals)))
    )
    assert metrics["psnr"] > metrics["input_psnr"] + 1
    assert (report["images"], report["paired_images"]) == (12, 6)
    # Its clear copies are clear no longer, but the originals still serve.
    assert enhance(tmp_path / "out", Vivid(1.0), tmp_path / "again").report["quality"] == {}
    again = enhance(tmp_path / "out", Vivid(1.0), tmp_path / "again", clear=dataset).report
    assert again["quality"]["all"]["input_psnr"] == pytest.approx(metrics["psnr"])


def test_a_yolo_dataset_gets_its_yolo_labels_back(tmp_path):
    for folder in ("images/val", "labels/val"):
        (tmp_path / "src" / folder).mkdir(parents=True)
    Image.new("RGB", (50, 20), "grey").save(tmp_path / "src/images/val/é 1.jpg")
    (tmp_path / "src/labels/val/é 1.txt").write_text("1 0.5 0.5 0.2 0.4\n")
    (tmp_path / "src/data.yaml").write_text("val: images/val\nnames: [a, b]\n")
    enhance(tmp_path / "src", "dark-channel", tmp_path / "out")
    assert list(map(float, (tmp_path / "out/labels/val/é 1.txt").read_text().split())) == [1, 0.5, 0.5, 0.2, 0.4]
    assert "images/val" in (tmp_path / "out/data.yaml").read_text()


def test_a_stopped_run_resumes_to_the_same_bytes_and_redoes_only_what_changed(dataset, tmp_path):
    source, out = shutil.copytree(dataset, tmp_path / "source"), tmp_path / "out"
    enhance(source, Counting(), tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        enhance(source, Counting(die_after=5), out)
    with pytest.raises(InputError, match="has not finished"):
        read_dataset(out)
    assert enhance(source, Counting(), out).reused > 0
    assert contents(out) == contents(tmp_path / "whole")

    Image.new("RGB", (128, 96)).save(source / "images/0.png")
    (out / "images/train/1.jpg").unlink()
    (source / "images/2.png").write_bytes((source / "images/2.png").read_bytes()[:100])
    report = enhance(source, model := Counting(), out).report
    assert (model.calls, [each["source"] for each in report["skipped"]]) == (2, ["images/2.png"])
    assert read_photo(out / "images/train/0.jpg").pixels.min() == 255
    assert len(read_dataset(out).images) == len(list(out.glob("images/train/*"))) == 5


def test_a_smaller_run_takes_nothing_from_a_larger_one(dataset, tmp_path):
    counts = [enhance(dataset, Counting(), tmp_path / "out", limit=limit).report["images"] for limit in (2, None, 1)]
    assert counts == [2, 6, 6]
    paired = enhance(dataset, Counting(), tmp_path / "out", limit=1, clear=dataset)
    assert (paired.report["images"], paired.report["paired_images"], paired.reused) == (6, 6, 0)


def test_an_output_inside_its_source_is_not_read_as_part_of_it(dataset, tmp_path):
    source = shutil.copytree(dataset / "images", tmp_path / "photos")
    runs = [enhance(source, Counting(), source / "restored") for _ in range(2)]
    assert [(run.report["images"], run.reused) for run in runs] == [(6, 0), (6, 6)]


def test_the_results_of_one_source_do_not_make_way_for_anothers(dataset, tmp_path):
    first = enhance(dataset / "images/0.png", Counting(), tmp_path / "out").out
    before = contents(first)
    shutil.copy(dataset / "images/1.png", tmp_path / "0.png")
    for other in (dataset / "images/1.png", tmp_path / "0.png"):
        with pytest.raises(OutputError, match="holds another run"):
            enhance(other, Counting(), first)
    assert contents(first) == before


def test_it_never_writes_over_its_source_or_a_foreign_folder(dataset, foggy, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("keep")
    first = enhance(dataset, Vivid(), tmp_path / "first").out
    for source, out, words in [
        (dataset, dataset, "did not write"),
        (first, first, "its own input"),
        (dataset, tmp_path / "mine", "did not write"),
        (dataset, foggy, "output of `advsynth generate`"),
    ]:
        before = contents(out)
        with pytest.raises(OutputError, match=words):
            enhance(source, Vivid(), out, overwrite=True)
        assert contents(out) == before
    with pytest.raises(OutputError, match="not the same enhancer"):
        enhance(dataset, Vivid(2.0), first)
    assert enhance(dataset, Vivid(2.0), first, overwrite=True, limit=1).report["images"] == 1
    assert len(list(first.glob("images/train/*"))) == 1


@pytest.mark.parametrize("spec", [{"name": "aod-net"}, {"name": "restorer", "width": 4, "blocks": 1}])
def test_tiles_give_what_the_whole_image_would(spec, monkeypatch):
    torch.manual_seed(0)
    model, image = build_model(spec), np.random.default_rng(0).integers(0, 256, (70, 301, 3), np.uint8)
    for weight in model.parameters():
        weight.detach().add_(torch.randn_like(weight) * 0.03)
    whole = load_enhancer(model)(image)
    monkeypatch.setattr(enhancers, "TILE_PX", 64)
    assert np.abs(load_enhancer(model)(image).astype(int) - whole).max() <= 1 < np.abs(whole.astype(int) - image).mean()
    assert model.training


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("dcpdn", "has to be trained first"),
        ("nowhere/at all", "does not exist"),
        (lambda image: image / 255, "not a uint8 array"),
        (lambda image: 1 / 0, "ZeroDivisionError"),
        (torch.nn.AvgPool2d(2), "not a float tensor"),
        (Vivid(float("nan")), "not finite"),
        (torch.nn.Threshold(2, 200), "far above 1"),
        (torch.nn.Conv2d, "cannot make the enhancer"),
    ],
)
def test_a_bad_enhancer_gets_one_clear_line(model, words):
    with pytest.raises(InputError, match=words):
        load_enhancer(model)(np.zeros((9, 9, 3), np.uint8))


def test_only_a_detector_with_filters_serves_as_an_enhancer(tmp_path):
    fcos = {"name": "fcos", "backbone": "test_resnet", "width": 64, "head_convs": 1}
    save_model(build_model(fcos | {"class_names": ["a"]}), tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="a detector, not an enhancer"):
        load_enhancer(tmp_path)
    save_model(build_model({"name": "idp", "detector": fcos, "class_names": ["a"]}), tmp_path / "model.safetensors")
    assert load_enhancer(tmp_path)(np.full((9, 7, 3), 100, np.uint8)).tolist() == [[[100] * 3] * 7] * 9


def test_an_enhancer_in_front_lets_a_detector_see_through_fog(foggy, dataset, finder):
    direct, separate = (evaluate(foggy, finder(), enhancer=each, conditions=["fog"]) for each in (None, Vivid()))
    assert separate.map50 > direct.map50 + 0.1
    assert separate.details["model"]["name"] == "RedFinder after Vivid"
    sweep = {"sweeps": {"haze": [60]}, "plain": True, "resamples": 10, "failures": 0}
    assert stress(dataset, finder(), **sweep).scores[None].map50 == 1
    assert stress(dataset, finder(), enhancer=np.zeros_like, **sweep).scores[None].map50 == 0


def test_the_commands_take_a_users_own_module(cli, foggy, monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(Vivid=Vivid, __spec__=None))
    table = cli("enhance", foggy, "--model", "mine:Vivid", "--condition", "fog")
    report = json.loads(cli("enhance", foggy, "--model", "mine:Vivid", "--condition", "fog", "--json").out)
    assert table.status == 0
    assert f"{report['quality']['all']['psnr']:.2f}" in table.out
    scored = json.loads(cli("evaluate", foggy, "--model", "red:find", "--enhancer", "mine:Vivid", "--json").out)
    assert scored["model"]["enhancer"] == report["enhancer"]
    assert cli("enhance", foggy, "--model", "dark-channel", "--out", "advsynth-enhanced").status == 2
    assert "written by `advsynth enhance`" in cli("verify", "advsynth-enhanced").err


def test_a_lost_image_of_another_split_is_not_reported_as_skipped(squares, tmp_path):
    root = squares(tmp_path / "data", {"train": 2, "val": 1})
    (root / "train/images/train0.png").unlink()
    assert enhance(root, Counting(), tmp_path / "out", split="val").report["skipped"] == []
    assert len(enhance(root, Counting(), tmp_path / "out").report["skipped"]) == 1
