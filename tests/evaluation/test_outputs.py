"""`evaluate`, `stress` and `enhance` treat their folders alike, and read a generated set alike by any of its names."""

import json
from pathlib import Path

import pytest

from advsynth.datasets import read_dataset
from advsynth.evaluation import evaluate, stress
from advsynth.evaluation.enhancing import enhance
from advsynth.synthesis import generate

# By default folder: a command, what makes it another run, and its report.
COMMANDS = {
    "advsynth-evaluation": (
        ["evaluate", "--model", "red:find", "--pictures", 1],
        ["--confidence", 0.5],
        "evaluation.json",
    ),
    "advsynth-stress": (
        ["stress", "--model", "red:find", "--visibility", 100, "--resamples", 2, "--failures", 0],
        ["--seed", 1],
        "stress.json",
    ),
    "advsynth-enhanced": (["enhance", "--model", "red:dim"], ["--image-format", "png"], "enhance.json"),
}


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(params=COMMANDS)
def default(request):
    return request.param


@pytest.fixture
def run(cli, dataset, default):
    return lambda *more: cli(*COMMANDS[default][0], dataset, "--limit", 2, *more)


def test_another_run_is_numbered_refused_or_overwritten(run, default):
    other = COMMANDS[default][1]
    assert run().status == 0
    first = contents(default)
    assert (run(*other).status, run(*other, "--overwrite").status, run().status) == (0, 0, 0)
    assert run("--out", default, "--overwrite").status == 0
    assert sorted(path.name for path in Path().iterdir()) == [default, f"{default}-2"]
    refused = run(*other, "--out", default)
    assert (refused.status, "--overwrite" in refused.err, contents(default)) == (2, True, first)
    assert run(*other, "--out", default, "--overwrite").status == 0
    assert contents(default) != first


def test_edited_and_added_files_are_never_lost(run, default):
    _, other, report = COMMANDS[default]
    run("--out", "out")
    Path("out", report).write_text("edited")
    Path("out/mine.txt").write_text("added")
    assert f"kept {Path('out', report)}" in run("--out", "out").err
    assert Path("out", report).read_text() == "edited"
    assert f"{report}.kept-" in run(*other, "--out", "out", "--overwrite").err
    assert {b"edited", b"added"} < set(contents("out").values())
    assert json.loads(Path("out", report).read_text())["format_version"] == 1


def test_a_foreign_folder_is_refused_before_the_model_is_loaded(cli, dataset, default):
    (command, *_), _, report = COMMANDS[default]
    Path("mine").mkdir()
    Path("mine", report).write_text("mine")
    refused = cli(command, dataset, "--model", "no:such", "--out", "mine", "--overwrite")
    assert (refused.status, "did not write" in refused.err, list(contents("mine").values())) == (2, True, [b"mine"])


def test_a_folder_of_an_earlier_release_is_a_baseline_and_is_not_lost(dataset, finder, tmp_path):
    report = evaluate(dataset, lambda image: None).to_record() | {"advsynth": "0.2.0"}
    (tmp_path / ".advsynth-report/evaluate").mkdir(parents=True)
    (tmp_path / "evaluation.json").write_text(json.dumps(report))
    (tmp_path / "predictions.json").write_text("[]")
    result = evaluate(dataset, finder(), baseline=tmp_path, out=tmp_path, overwrite=True)
    assert result.details["baseline"]["intervals"]["map50"]["low"] == 1
    assert [json.loads(path.read_text()) for path in tmp_path.glob("evaluation.json.kept-*")] == [report]


def test_data_yaml_means_the_same_as_its_folder(dataset, finder, tmp_path):
    fog = {"clear_copies": True, "conditions": {"fog": {"effects": [{"effect": "Haze", "visibility_m": 60}]}}}
    generate(dataset, fog, tmp_path / "made", workers=1, format="yolo", invisible="drop")
    results = []
    for name, source in (("folder", tmp_path / "made"), ("yaml", tmp_path / "made/data.yaml")):
        restored = enhance(source, lambda image: image // 2, tmp_path / name)
        results.append(
            {
                "evaluate": evaluate(source, finder(), split="all").to_record() | {"speed": None},
                "stress": stress(
                    source, finder(), split="all", sweeps={"haze": [60]}, depth="geometry", resamples=2
                ).report,
                "enhance": restored.report,
                "restored": [(each.source, each.annotations, each.extra) for each in read_dataset(restored.out).images],
            }
        )
    assert results[0] == results[1]
    scored, swept, restored, images = results[1].values()
    assert scored["by_condition"]["fog"]["labels"] == 18 > scored["by_condition"]["fog"]["visible"]["labels"]
    assert (swept["dataset"]["images"], restored["paired_images"]) == (6, 6)
    assert all(extra["advsynth"]["source_sha256"] for *_, extra in images)
    again = evaluate(tmp_path / "yaml/data.yaml", lambda image: None, split="all").scores
    assert {name: row.labels for name, row in again.by_condition.items()} == {"clear": 18, "fog": 18}
