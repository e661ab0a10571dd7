import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from advsynth.augment import BatchWeather, WeatherDataset, WeatherTransform
from advsynth.cli.app import app
from advsynth.datasets import read_photo
from advsynth.errors import InputError, OutputError
from advsynth.models.checkpoint import save_model
from advsynth.models.cyclegan import Generator
from advsynth.recipes import load_recipe
from advsynth.synthesis import generate, rerender, verify


@pytest.fixture
def source(tmp_path, scene):
    """Two images in train and one in val, each with its 12 px object labelled."""
    for split, count in (("train", 2), ("val", 1)):
        folder = tmp_path / "source" / split
        folder.mkdir(parents=True)
        coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "buoy"}]}
        for index in range(count):
            Image.fromarray(scene(seed=10 * count + index)).save(folder / f"{count}{index}.png")
            coco["images"].append({"id": index, "file_name": f"{count}{index}.png", "width": 96, "height": 64})
            coco["annotations"].append({"id": index, "image_id": index, "category_id": 1, "bbox": [40, 26, 12, 12]})
        (folder / "_annotations.coco.json").write_text(json.dumps(coco))
    return tmp_path / "source"


@pytest.fixture
def styles(tmp_path, write_styles):
    return write_styles(tmp_path / "real rain", ["train/a.png", "train/图.png", "val/c.png"])


@pytest.fixture
def transfer(styles, features):
    return {"method": "style-transfer", "styles": str(styles), "features": str(features), "steps": 3}


@pytest.fixture
def eraser(tmp_path):
    generator = Generator(4, 1)
    torch.nn.init.zeros_(generator.head.weight)
    save_model(generator, tmp_path / "eraser.safetensors")
    return tmp_path / "eraser.safetensors"


def advsynth(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def labels(out, name="train"):
    return json.loads((out / f"annotations/{name}.json").read_bytes())


def files(out):
    return {path.relative_to(out): path.read_bytes() for path in out.rglob("*") if path.is_file()}


def test_style_transfer_is_recorded_stays_in_its_split_and_renders_again(source, styles, features, tmp_path):
    out, given = tmp_path / "out", ("--styles", styles, "--features", features)
    done = advsynth("stylize", source, *given, "--steps", 3, "--variants", 3, "--workers", 1, "--out", out)
    assert "0 of 9 stylised objects" in done.stdout
    used = {
        split: [each["advsynth"]["stylizer"] for each in labels(out, split)["images"]] for split in ("train", "val")
    }
    assert {each["style"] for each in used["train"]} == {"train/a.png", "train/图.png"}
    assert {each["style"] for each in used["val"]} == {"val/c.png"}
    assert (used["val"][0]["model"]["name"], used["val"][0]["model"]["licence"]) == ("tiny-resnet", "mit")
    assert "| mit |" in (out / "README.md").read_text(encoding="utf-8")
    assert not [name for name, data in files(out).items() if str(tmp_path.parent).encode() in data]
    assert "2 of 2 match" in advsynth("verify", out, "--source", source, *given, "--limit", 2).stdout


@pytest.mark.parametrize("policy", ["keep", "ignore", "drop"])
def test_erased_objects_are_flagged_like_invisible_ones_and_the_rate_is_on_the_card(source, eraser, tmp_path, policy):
    recipe = {
        "clear_copies": True,
        "conditions": {"wiped": {"stylize": {"method": "cyclegan", "generator": str(eraser)}}},
    }
    result = generate(source, recipe, tmp_path / "out", workers=1, invisible=policy)
    assert (result.objects, result.invisible, result.stylized, result.not_intact) == (6, 3, 3, 3)
    found = [(each["advsynth"]["intact"], each["iscrowd"]) for each in labels(result.out, "val.wiped")["annotations"]]
    assert found == {"keep": [(False, 0)], "ignore": [(False, 1)], "drop": []}[policy]
    assert "| 3 | 3 | 100.0% |" in (result.out / "README.md").read_text(encoding="utf-8").partition("## Learned")[2]
    assert verify(result.out).faults == []


def test_physics_and_steps_go_around_the_styliser(source, transfer, tmp_path):
    haze, flip = {"effect": "Haze", "beta": 0.02}, {"transform": "HorizontalFlip", "p": 1}
    conditions = {"alone": {"stylize": transfer}, "both": {"stylize": transfer, "effects": [haze], "after": [flip]}}
    out = generate(source, {"conditions": conditions}, tmp_path / "out", depth="geometry", workers=1).out
    alone, both = labels(out, "val")["annotations"]
    assert both["bbox"][0] == 44
    assert both["advsynth"]["intact"]
    assert both["advsynth"]["contrast"] < min(alone["advsynth"]["contrast"], both["advsynth"]["transmission"])
    assert np.ptp(read_photo(out / "images/val/both/10.jpg").pixels.mean(axis=(0, 1))) < 10  # grey, like the style


def test_a_run_resumes_but_never_with_other_weights_or_styles(
    source, transfer, styles, tmp_path, write_generator, write_styles
):
    generator, out = write_generator(tmp_path / "g.safetensors"), tmp_path / "out"
    cyclegan = {"method": "cyclegan", "generator": str(generator)}
    recipe = {"conditions": {"a": {"stylize": transfer}, "b": {"stylize": cyclegan}}}
    generate(source, recipe, out, workers=1, limit=1)
    assert generate(source, recipe, out, workers=1).rendered == 4
    before = files(out)
    write_generator(generator, seed=1)
    with pytest.raises(OutputError, match="styliser"):
        generate(source, recipe, out, workers=1)
    (replay,) = rerender(out, source, ["val/b/10.jpg"], recipe=recipe)
    assert "weights" in replay.fault
    write_generator(generator)
    write_styles(styles, ["val/c.png"], seed=5)
    with pytest.raises(OutputError, match="styliser"):
        generate(source, recipe, out, workers=1)
    recipe["conditions"]["a"]["stylize"] = transfer | {"styles": str(out)}
    with pytest.raises(OutputError, match="over its own input"):
        generate(source, recipe, out, workers=1, overwrite=True)
    assert files(out) == before


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_workers_write_the_same_bytes(source, tmp_path, write_generator, device):
    given = ("stylize", source, "--generator", write_generator(tmp_path / "g.safetensors"), "--device", device)
    for workers in (1, 2):
        assert advsynth(*given, "--limit", 1, "--workers", workers, "--out", tmp_path / str(workers)).exit_code == 0
    assert files(tmp_path / "1/images") == files(tmp_path / "2/images")


def test_the_rain_paper_makes_its_four_sets_or_names_the_ways_out(source, styles, features, eraser, tmp_path):
    given = ("generate", source, "--out", tmp_path / "out", "--workers", 1)
    with pytest.raises(InputError, match=r"--generator FILE.*--styles FOLDER.*--condition none --condition analytical"):
        advsynth(*given, "--preset", "paper-rtdetr-rain")
    assert not (tmp_path / "out").exists()
    shutil.rmtree(source / "train")
    record = load_recipe("paper-rtdetr-rain").to_record()
    record["conditions"]["style-transfer"]["stylize"]["steps"] = 2
    (tmp_path / "quick.yaml").write_text(json.dumps(record))
    weights = ("--generator", eraser, "--styles", f"style-transfer={styles}", "--features", features)
    assert advsynth(*given, "--preset", tmp_path / "quick.yaml", *weights).exit_code == 0
    made = [image["advsynth"]["condition"] for image in labels(tmp_path / "out", "val")["images"]]
    assert made == ["none", "analytical", "cyclegan", "style-transfer"]


def test_a_preview_shows_the_styliser(source, eraser, tmp_path):
    given = ("--preset", "paper-rtdetr-rain", "--condition", "cyclegan", "--generator", eraser, "--images", 1)
    advsynth("preview", source, *given, "--depth", "geometry", "--out", tmp_path / "sheet.png")
    assert (read_photo(tmp_path / "sheet.png").pixels == 128).all(axis=2).sum() > 100_000


@pytest.mark.parametrize("adapter", [WeatherTransform, BatchWeather, lambda recipe: WeatherDataset("nowhere", recipe)])
def test_dataloaders_refuse_a_styliser_at_once(adapter):
    with pytest.raises(InputError, match=r"learned styliser.*advsynth generate.* paper-rtdetr-rain:none,analytical$"):
        adapter("paper-rtdetr-rain")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("stylize",), "either --styles"),
        (("stylize", "--generator", "g.pth", "--fast"), "cyclegan has no setting fast"),
        (("stylize", "--generator", "nowhere.pth"), "there is no .*nowhere.pth"),
        (("stylize", "--styles", "nowhere"), "no styles at"),
        (("generate", "--preset", "haze", "--styles", "x"), "no styliser that takes styles"),
        (("generate", "--preset", "paper-rtdetr-rain", "--condition", "analytic"), "did you mean 'analytical'"),
    ],
)
def test_bad_options_stop_before_anything_is_written(source, tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        advsynth(*arguments, source, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()
