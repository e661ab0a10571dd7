import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from advsynth import rendering
from advsynth.depth import DepthSettings
from advsynth.errors import InputError, OutputError
from advsynth.evaluation import folders, stress
from advsynth.evaluation.stress import sweep as trials
from advsynth.evaluation.stress import verdicts
from advsynth.evaluation.stress.curves import crossing

HAZE = {"haze": [5000, 2000, 300, 60, 2]}
QUICK = {"sweeps": HAZE, "plain": True, "resamples": 50}


@pytest.fixture(scope="module")
def swept(dataset, finder):
    return stress(dataset, finder(), **QUICK)


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        ([1.0, 0.9, 0.7], 1.5),
        ([1.0, 0.8, 0.1], 1.0),
        ([1.0, 0.6, 0.9], 0.5),
        ([1.2, 0.9, 0.8], np.inf),
        ([0.7, 0.9, 0.9], -np.inf),
        ([np.nan] * 3, np.nan),
    ],
)
def test_the_first_crossing_is_interpolated(shares, expected):
    assert crossing(np.arange(3.0), np.array(shares)[:, None], 0.8)[0] == pytest.approx(expected, nan_ok=True)


def test_intervals_from_a_handful_of_photographs_carry_a_caveat(swept):
    (caveat,) = swept.report["caveats"]
    assert "too narrow" in caveat
    assert caveat in swept.page


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"weathers": ["haze", "rain"]}, "stronger than physics"),
        ({"clear_ap": 0.025}, "only 0.025"),
        ({"depth": "geometry"}, "only labelled objects"),
    ],
)
def test_each_doubt_has_its_caveat(change, words):
    sound = {"photographs": 60, "weathers": ["haze"], "clear_ap": 0.3, "trained_on": 0, "depth": "files"}
    assert verdicts.caveats(**sound) == []
    (caveat,) = verdicts.caveats(**sound | change)
    assert words in caveat


def test_the_breaking_point_lies_between_the_levels_around_it(swept):
    sweep = swept.report["sweeps"]["haze"]
    shares = {level["value"]: level["relative"]["value"] for level in sweep["levels"]}
    point, ends = sweep["breaking_point"], sweep["breaking_point"]["interval"]
    assert list(shares.values()) == sorted(shares.values(), reverse=True)
    assert np.interp(np.log(point["value"]), np.log(list(shares))[::-1], list(shares.values())[::-1]) == pytest.approx(
        0.8
    )
    assert ends["harshest"]["value"] <= point["value"] <= ends["mildest"]["value"]
    assert re.fullmatch(r"keeps 80% of its AP down to \d\d0 m of visibility", swept.headline)
    assert swept.report["metres"]["measured"]


def test_no_detections_score_zero_and_the_mean_is_over_what_was_run(swept):
    levels, mean = swept.report["sweeps"]["haze"]["levels"], swept.report["under_weather"]
    assert (levels[-1]["ap"], levels[-1]["visible"]) == ({"value": 0, "low": 0, "high": 0}, None)
    assert mean["levels"] == 5
    assert mean["ap"]["value"] == pytest.approx(sum(level["map50_95"] for level in levels) / 5)
    assert mean["relative"]["value"] == pytest.approx(mean["ap"]["value"] / swept.report["clear"]["map50_95"])


@pytest.mark.parametrize(
    ("label", "levels", "status", "words"),
    [
        ("square", [9000, 5000], "not reached", "at every level tried, down to 5,000 m"),
        ("square", [10, 5], "already broken", "already below 80% of its AP at 10 m"),
        (None, [100], "undefined", "finds nothing even in clear weather"),
    ],
)
def test_sweeps_without_a_crossing_say_so(dataset, finder, label, levels, status, words):
    result = stress(dataset, finder() if label else lambda image: None, **QUICK | {"sweeps": {"haze": levels}})
    point = result.report["sweeps"]["haze"]["breaking_point"]
    assert (point["status"], point["value"]) == (status, None)
    assert words in result.headline
    assert words in result.page
    assert "NaN" not in json.dumps(result.report)


def test_every_level_of_a_photograph_has_one_seed_and_the_full_look(dataset, finder, monkeypatch):
    calls, render = [], rendering.render

    def spy(image, effects, depth, **options):
        calls.append((image.tobytes(), options["seed"], {type(effect).__name__ for effect in effects}))
        return render(image, effects, depth, **options)

    monkeypatch.setattr(rendering, "render", spy)
    stress(dataset, finder(), sweeps={"rain": [5, 50], "snow": [2]}, limit=2, resamples=5, failures=0)
    assert len(calls) == 6
    assert len({call[:2] for call in calls}) == len({call[1] for call in calls}) == 2
    assert set().union(*(call[2] for call in calls)) >= {"Rain", "Snow", "Overcast", "WetGround", "SnowCover"}


def test_metres_that_were_not_measured_are_declared(dataset, finder):
    result = stress(dataset, finder(), depth=DepthSettings("geometry"), limit=1, **QUICK)
    assert not result.report["metres"]["measured"]
    assert "Distances were not measured" in result.page


def test_an_interrupted_sweep_resumes_to_the_same_report(dataset, finder, swept, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        stress(dataset, finder(die_after=27), out=tmp_path, **QUICK)
    model = finder()
    resumed = stress(dataset, model, out=tmp_path, **QUICK)
    # Two photographs were left, and one more is run again to see that the function has not changed.
    assert (resumed.reused, model.calls) == (24, 18)
    assert json.loads((tmp_path / "stress.json").read_text()) == resumed.report == swept.report
    assert stress(dataset, finder(), out=tmp_path, **QUICK | {"sweeps": {"haze": [300, 150]}}).reused == 12


def test_results_of_another_model_or_settings_are_never_mixed_in(dataset, squares, finder, tmp_path, monkeypatch):
    out = tmp_path / "out"
    same = {"dataset": dataset, "model": finder(), "out": out, "limit": 2, **QUICK}
    stress(**same)
    before = {path: path.read_bytes() for path in out.rglob("*.*") if path.is_file()}
    for changes, message in (
        ({"model": lambda image: None}, "another model"),
        ({"model": finder(redness=190)}, "found other things"),
        ({"dataset": squares(tmp_path / "other")}, "another dataset"),
        ({"seed": 1}, "another seed"),
        ({"plain": False}, "another look"),
        ({"depth": "geometry"}, "another depth"),
    ):
        with pytest.raises(OutputError, match=f"{message}.*--overwrite"):
            stress(**same | changes)
    monkeypatch.setattr(trials.Level, "effects", lambda level, plain: ())
    with pytest.raises(OutputError, match="rendered differently"):
        stress(**same)
    with pytest.raises(InputError, match="ZeroDivisionError"):
        stress(**same | {"model": lambda image: 1 / 0}, overwrite=True)
    assert before == {path: path.read_bytes() for path in before}
    assert stress(**same, overwrite=True).reused == 0


def test_a_changed_photograph_is_run_again(squares, finder, tmp_path):
    root = squares(tmp_path / "data", {"": 3})
    stress(root, finder(), out=tmp_path / "out", **QUICK)
    Image.new("RGB", (128, 96)).save(root / "images" / "1.png")
    again = stress(root, finder(), out=tmp_path / "out", **QUICK)
    assert (again.reused, again.report["clear"]["recall"]) == (12, pytest.approx(2 / 3))


def test_a_foreign_busy_or_newer_folder_is_refused(dataset, finder, tmp_path):
    (tmp_path / "stress.html").write_text("mine")
    with pytest.raises(OutputError, match="did not write"):
        stress(dataset, finder(), out=tmp_path, overwrite=True, **QUICK)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    out = tmp_path / "out"
    stress(dataset, finder(), out=out, limit=1, **QUICK)
    with folders.claimed(out, "stress") as private, pytest.raises(OutputError, match="another advsynth"):
        stress(dataset, finder(), out=out, **QUICK)
    (private / "sweep.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="format version 2"):
        stress(dataset, finder(), out=out, **QUICK)


def test_the_page_keeps_names_as_text_and_asks_for_nothing(squares, finder, tmp_path):
    name = '<b id="x">é&{{7*7}}'
    page = stress(squares(tmp_path / "a&b", name=name), finder(name), **QUICK).page
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, given: tags.append((tag, dict(given))), texts.append
    parser.feed(page)
    assert name in texts
    links = [given[key] for _, given in tags for key in ("src", "href") if key in given]
    assert sum(link.startswith("data:image/jpeg") for link in links) == 4
    assert all(link.startswith("data:") for link in links)
    assert not re.search(r"<script|url\(|@import|https?:", page)


def test_the_worst_failures_are_taken_just_past_the_breaking_point(swept):
    first, second = swept.report["failures"]
    broken = [level["value"] for level in swept.report["sweeps"]["haze"]["levels"] if level["relative"]["value"] < 0.8]
    assert first["value"] == broken[0]
    assert first["found_in_clear"] >= first["lost"] >= second["lost"] > 0


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--model", "red:find", "--require-visibility", 4000], 0, "Passed"),
        (["--model", "red:find", "--require-visibility", 50], 3, "Failed"),
        (["--model", "red:find", "--require-relative", 0.9], 3, "on average"),
        (["--model", "red:blind", "--require-visibility", 4000], 3, "finds nothing"),
        (["--model", "red:find", "--keep", 80], 2, "between 0.01 and 1"),
        (["--model", "red:find", "--weather", "hase"], 2, "did you mean 'haze'"),
        (["--model", "red:find", "--rain-rate", "heavy"], 2, "levels are numbers"),
        (["--model", "red:find", "--snow-rate", "900"], 2, "between 0 and 50"),
    ],
)
def test_a_missed_threshold_has_its_own_exit_status(dataset, cli, tmp_path, arguments, status, words):
    run = cli("stress", dataset, "--visibility", "5000,20", "--plain", "--limit", 2, "--resamples", 20, *arguments)
    assert run.status == status
    assert words in (run.err if status == 2 else run.out)
    assert (tmp_path / "advsynth-stress" / "stress.html").exists() == (status != 2)


def test_json_is_all_that_goes_to_standard_output(dataset, cli):
    report = json.loads(cli("stress", dataset, "--model", "red:find", "--limit", 1, "--resamples", 5, "--json").out)
    assert (report["format_version"], list(report["sweeps"])) == (1, ["haze", "rain", "snow"])


def test_stylised_and_analytical_rain_is_not_taken_for_clear_weather(squares, finder, tmp_path):
    file = squares(tmp_path, {"": 3}) / "annotations.json"
    coco = json.loads(file.read_text())
    made = [{"stylizer": {"method": "cyclegan"}}, {"transforms": ["RandomRain"]}, {"transforms": ["HorizontalFlip"]}]
    for image, added in zip(coco["images"], made, strict=True):
        image["advsynth"] = {"effects": [], **added}
    file.write_text(json.dumps(coco))
    assert stress(tmp_path, finder(), sweeps={"haze": [100]}, resamples=5).report["dataset"]["images"] == 1
