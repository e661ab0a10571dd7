import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from advsynth.cli.app import main
from advsynth.recipes import load_recipe, preset_names


@pytest.fixture
def advsynth(samples, tmp_path, monkeypatch, capsys):
    """Run a command line beside a copy of the samples. Gives its status, its output and its messages."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(samples, "samples")

    def advsynth(line):
        monkeypatch.setattr(sys, "argv", ["advsynth", *shlex.split(line)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, *capsys.readouterr()

    return advsynth


def effects(out):
    image = json.loads(Path(out, "annotations", "train.json").read_bytes())["images"][0]
    return {each["effect"]: each for each in image["advsynth"]["effects"]}


@pytest.mark.parametrize(
    ("line", "expected", "bare"),
    [
        ("haze", {"visibility_m": 150}, False),
        ("haze --beta 0.045 --plain", {"beta": 0.045, "patchiness": 0, "airlight": None}, True),
        ("haze --visibility 80 --airlight 0.7,0.6,0.5", {"visibility_m": 80, "airlight": [0.7, 0.6, 0.5]}, False),
        (
            "haze --patchiness 0.9 --airlight sample",
            {"patchiness": 0.9, "airlight": pytest.approx(0.78, abs=0.18)},
            False,
        ),
        ("rain", {"rate_mm_h": 25}, False),
        ("rain --rate 9 --wind -3 --exposure 1/50 --gain 1", {"wind_m_s": -3, "exposure_s": 0.02, "gain": 1}, False),
        ("snow --plain --airlight 0.9", {"rate_mm_h": 2, "airlight": 0.9}, True),
    ],
)
def test_the_weather_commands_pin_what_is_given(advsynth, line, expected, bare):
    name = line.split()[0]
    status, printed, _ = advsynth(f"{line} samples --limit 1 --workers 1")
    assert status == 0 and f"1 image in advsynth-{name}" in printed and "measured for 1 image" in printed
    found = effects(f"advsynth-{name}")
    assert {key: found[name.capitalize()][key] for key in expected} == expected
    assert (len(found) == 1) == bare


def test_generate_renders_a_presets_bare_laws(advsynth):
    assert advsynth("generate samples --preset haze --plain --limit 1 --workers 1")[0] == 0
    found = effects("advsynth-haze")
    assert list(found) == ["Haze"] and found["Haze"]["patchiness"] == 0


def test_the_recorded_command_makes_the_same_dataset(advsynth):
    options = "--seed 3 --format yolo --invisible drop --layers --image-format webp --fov 50 --object-size kite=1"
    assert advsynth(f"haze samples --beta 0.1 --variants 2 --splits 1:1 --limit 2 --workers 1 {options}")[0] == 0
    record = Path("advsynth-haze/run.json").read_bytes()
    shutil.copy("advsynth-haze/recipe.yaml", ".")
    assert advsynth(json.loads(record)["command"].removeprefix("advsynth") + " --out again --workers 1")[0] == 0
    assert Path("again/run.json").read_bytes() == record


def test_skipped_images_are_named_and_set_the_status(advsynth):
    first, second = sorted(Path("samples/images").iterdir())[:2]
    first.unlink()
    second.write_bytes(second.read_bytes()[:3000])
    status, printed, said = advsynth("haze samples --beta 0.3 --limit 3 --workers 1")
    assert status == 1 and "2 images in" in printed and "invisible" in printed
    assert "2 images skipped" in said and first.name in said and second.name in said


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("haze samples --beta 0.1 --visibility 30", "not both"),
        ("haze samples --beta -1", "beta must be between 0 and 30, not -1"),
        ("haze samples --airlight 200,200,200", "0..1"),
        ("rain samples --rate nan", "rate_mm_h"),
        ("rain samples --exposure 1/0", "--exposure"),
        ("snow absent", "absent"),
        ("snow samples --splits 8", "8:1:1"),
        ("snow samples --out samples", "--out"),
        ("generate samples --preset mixd", "did you mean 'mixed'"),
        ("presets snw", "did you mean 'snow'"),
        ("verify samples", "no run.json"),
        ("verify samples --limit 1", "--source"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(advsynth, line, said):
    status, _, messages = advsynth(line)
    assert status == 2 and said in messages and len(messages.splitlines()) == 1
    assert [path.name for path in Path().iterdir()] == ["samples"]


@pytest.mark.parametrize("command", ["haze", "depth", "preview --preset haze"])
def test_commands_treat_a_source_and_a_tilde_alike(advsynth, command, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    labels = json.loads(Path("samples/annotations.json").read_bytes())
    labels["annotations"][0]["bbox"][0] = -2
    Path("samples/annotations.json").write_text(json.dumps(labels))
    status, printed, said = advsynth(f"{command} ~/samples --out=~/new --limit 1 --orientation exif")
    assert status == 0 and Path("new").is_dir()
    assert "1 x box clipped" in said and "clipped" not in printed


@pytest.mark.parametrize(
    ("line", "other"),
    [
        ("haze --workers 1", "--seed 1"),
        ("depth --workers 1", "--fov 40"),
        ("preview --preset haze", "--seed 1"),
        ("enhance --model dark-channel", "--image-format png"),
        ("evaluate --model corner.py:find", "--limit 2"),
        ("stress --model corner.py:find --visibility 100 --resamples 5", "--seed 1"),
    ],
)
def test_overwrite_replaces_another_run_and_its_notes_are_printed(advsynth, line, other):
    name = json.loads(Path("samples/annotations.json").read_bytes())["categories"][0]["name"]
    Path("corner.py").write_text(f"find = lambda image: dict(boxes=[[0, 0, 9, 9]], scores=[1], labels=[{name!r}])")
    first = f"{line} samples --out out --limit 1"
    second = f"{first.removesuffix('--limit 1') if '--limit' in other else first} {other}"
    assert advsynth(first)[0] == 0
    Path("out/mine.txt").write_text("mine")
    assert advsynth(second)[0] == 2
    status, _, said = advsynth(f"{second} --overwrite")
    assert status == 0 and "warning: left out/mine.txt in place" in said


def test_publication_fields_outlive_a_replaced_run(advsynth):
    advsynth("haze samples --out out --limit 1 --workers 1")
    advsynth("card out --url https://example.org/d")
    stored = Path("out/publication.json").read_bytes()
    status, printed, _ = advsynth("snow samples --out out --limit 1 --workers 1 --overwrite")
    assert status == 0 and "keeps the publication fields in out/publication.json" in printed
    described = json.loads(Path("out/croissant.json").read_bytes())
    assert (described["url"], described["keywords"][-1]) == ("https://example.org/d", "snow")
    assert Path("out/publication.json").read_bytes() == stored and advsynth("verify out")[0] == 0


@pytest.mark.parametrize(
    ("line", "last"), [("depth samples --limit 1", "The same command resumes."), ("preview samples", "Stopped.")]
)
def test_ctrl_c_says_whether_the_command_resumes(advsynth, line, last, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("advsynth.depth.DepthProvider.prepare", interrupt)
    status, _, said = advsynth(line)
    assert status == 130 and said.endswith(f"{last}\n")


def test_a_dry_run_forecasts_and_writes_nothing(advsynth):
    status, printed, _ = advsynth("generate samples --preset robustness --limit 2 --dry-run")
    assert status == 0 and "20 images from 2 source images" in printed and "Time:" in printed and "Disk:" in printed
    assert [path.name for path in Path().iterdir()] == ["samples"]


def test_a_printed_preset_is_a_recipe_to_start_from(advsynth):
    assert [line.split()[0] for line in advsynth("presets")[1].splitlines()] == preset_names()
    Path("mine.yaml").write_text(advsynth("presets dust")[1])
    assert load_recipe("mine.yaml").conditions == load_recipe("dust").conditions
    assert "name: mine" in advsynth("presets mine.yaml")[1]
    assert "advsynth-mine" in advsynth("generate samples --preset mine.yaml --limit 1 --workers 1")[1]


def test_verify_passes_and_then_names_a_damaged_file(advsynth):
    advsynth("snow samples --limit 2 --workers 1 --out out")
    status, printed, _ = advsynth("verify out --source samples")
    assert status == 0 and "2 of 2 match" in printed
    damaged = next(Path("out").glob("images/**/*.jpg"))
    damaged.write_bytes(b"")
    status, printed, _ = advsynth("verify out")
    assert status == 1 and f"{damaged.name}: changed or damaged" in printed
