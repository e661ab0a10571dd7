"""The examples of the README and the docs. Each page runs from top to bottom, beside a small copy of samples."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import datasets
import pytest
import typer
import yaml
from PIL import Image

from advsynth.augment.stages import Stages
from advsynth.cli.app import app
from advsynth.depth.mapfiles import read_description
from advsynth.errors import ModelUnavailableError
from advsynth.models import hub
from advsynth.models.factory import build_model
from advsynth.recipes import load_recipe
from advsynth.training import load_config
from advsynth.training.config import DEFAULT_EPOCHS
from advsynth.training.loading import arms_of

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
PROGRAM = typer.main.get_command(app)
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
RESNET = "timm/resnet18.a1_in1k"
PHOTOGRAPHS, SHRINK = 4, 4

# Commands that match one of these are parsed and not run.
ONLY_PARSED = {
    r"--cluster": "needs a scheduler",
    r"facebook/detr": "downloads a detector",
    r"^train (paper-|--data|my-config)": "trains a network at its full size",
    r"--preset paper-rtdetr-rain --generator": "takes 300 steps of VGG19 for each image",
    r"--depth-unit|--predictions|runs/new": "needs files of the reader's own",
}
# Added to a command that starts like this, so that it ends in moments and needs no other model.
SHORTENED = {
    "haze|rain|snow|generate|stylize": "--workers 1",
    "stylize .*--styles": f"--features {RESNET} --steps 2",
    "train": "--steps 1 --batch-size 2 --workers 0 --precision fp32 --set validations=1",
    "stress runs/": "--depth geometry",
    "train small": "--size 96",
    "train cyclegan": "--set model.width=4 --set model.discriminator_width=4 --set data.size=32 --set data.crop=32",
}


def blocks(page, language=None):
    found = FENCED.findall(PAGES[page].read_text(encoding="utf-8"))
    return [(kind, text) for kind, text in found if language in (None, kind)]


def prose(path):
    return FENCED.sub("", path.read_text(encoding="utf-8"))


def commands(text):
    """The arguments of each call of advsynth in a shell block, and the file that its output goes to."""
    for line in re.split(r"\n|&&", text.replace("\\\n", " ")):
        if re.match(r"\s*(\S*/)?advsynth\s", line):
            words = shlex.split(line, comments=True)[1:]
            yield (words[:-2], words[-1]) if words[-2:-1] == [">"] else (words, None)


def parse(words):
    """The real parser takes the options, and the shipped recipes and configs that they name exist."""
    given = PROGRAM.commands[words[0]].make_context(words[0], words[1:]).params
    shipped = {key: value for key, value in given.items() if not str(value).endswith(".yaml")}
    for recipe in filter(None, map(shipped.get, ("preset", "weather"))):
        load_recipe(recipe)
    if words[0] == "train" and "config" in shipped:
        settings = dict(each.split("=", 1) for each in given["settings"] or ())
        arms_of(load_config(given["config"], {key: yaml.safe_load(value) for key, value in settings.items()}))


def run(words, output, capsys):
    line = shlex.join(words)
    if any(re.search(pattern, line) for pattern in ONLY_PARSED):
        return
    added = " ".join(more for start, more in SHORTENED.items() if re.match(start, line))
    capsys.readouterr()
    assert not app([*words, *added.split()], standalone_mode=False), line
    if output:
        Path(output).write_text(capsys.readouterr().out, encoding="utf-8")


@pytest.fixture(scope="module")
def given(samples, tmp_path_factory):
    """A folder with the inputs that examples name."""
    folder = tmp_path_factory.mktemp("given")
    for name in ("samples/images", "samples/depth", "real-rain"):
        (folder / name).mkdir(parents=True)
    coco = json.loads((samples / "annotations.json").read_bytes())
    coco["images"] = coco["images"][:PHOTOGRAPHS]
    for image in coco["images"]:
        size = image["width"], image["height"] = image["width"] // SHRINK, image["height"] // SHRINK
        name = Path(image["file_name"])
        for file in (Path("images", name), Path("depth", name.with_suffix(".png"))):
            with Image.open(samples / file) as picture:
                picture.resize(size, Image.Resampling.NEAREST).save(folder / "samples" / file)
        with Image.open(folder / "samples/images" / name) as picture:
            picture.point(lambda code: code // 3 + 100).save(folder / f"real-rain/{image['id']}.jpg")
    coco["annotations"] = [
        {key: each[key] for key in ("id", "image_id", "category_id")} | {"bbox": [x / SHRINK for x in each["bbox"]]}
        for each in coco["annotations"]
        if each["image_id"] <= PHOTOGRAPHS
    ]
    (folder / "samples/annotations.json").write_text(json.dumps(coco))
    shutil.copy(samples / "depth/depth.yaml", folder / "samples/depth")
    for name in ("roads", "my-dataset"):
        shutil.copytree(folder / "samples", folder / name)
    return folder


@pytest.fixture
def scratch(given, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(given, tmp_path / "work"))
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    # On one core, a dataset is written without starting workers.
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0}, raising=False)
    download = hub._download

    def only_the_resnet(name, revision):
        assert name == RESNET, f"the example would download {name}"
        return download(name, revision)

    monkeypatch.setattr(hub, "_download", only_the_resnet)


@pytest.mark.parametrize("page", PAGES)
def test_a_page_runs(page, scratch, capsys):
    variables = {"__name__": "example"}
    try:
        for language, text in blocks(page):
            # tests/augment/test_documented.py runs the Python of the page on dataloaders.
            if language == "python" and page != "dataloaders.md":
                exec(compile(text, page, "exec"), variables)
            for words, output in commands(text) if language not in ("python", "yaml") else ():
                parse(words)
                run(words, output, capsys)
    except ModelUnavailableError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize(
    ("page", "text"),
    [
        pytest.param(page, text, id=f"{page}-{number}")
        for page in PAGES
        for number, (_, text) in enumerate(blocks(page, "yaml"), 1)
    ],
)
def test_yaml_is_read_by_its_reader(page, text, tmp_path):
    (file := tmp_path / "depth.yaml").write_text(text, encoding="utf-8")
    if page == "depth.md":
        assert read_description(tmp_path).unit
    elif "conditions" in yaml.safe_load(text):
        Stages(load_recipe(file))
    else:
        for config in arms_of(load_config(file)).values():
            for recipe in filter(None, (config.weather.recipe, config.weather.val_recipe)):
                Stages(load_recipe(recipe))
        if config.model.name == "idp":
            build_model(config.model.spec | {"class_names": ["a"]})


def test_the_defaults_that_are_listed_for_training_are_the_defaults():
    listed, default = load_config(yaml.safe_load(blocks("training.md", "yaml")[0][1])), load_config()
    assert listed.model_dump(exclude={"schedule": {"epochs"}}) == default.model_dump(exclude={"schedule": {"epochs"}})
    assert listed.schedule.epochs == DEFAULT_EPOCHS


@pytest.mark.parametrize("page", PAGES)
def test_commands_in_the_text_have_their_options(page):
    for name, rest in re.findall(r"`advsynth ([a-z]+)( [^`]*)`", prose(PAGES[page])):
        known = {flag for each in PROGRAM.commands[name].params for flag in (*each.opts, *each.secondary_opts)}
        assert set(re.findall(r"--[a-z-]+", rest)) <= known | {"--help"}, name + rest


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(PAGES[page])):
        name, _, anchor = link.partition("#")
        target = PAGES[page].parent / name if name else PAGES[page]
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}, link
