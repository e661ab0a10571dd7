import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageColor

from advsynth.datasets import read_dataset
from advsynth.errors import InputError, OutputError
from advsynth.evaluation import evaluate
from advsynth.reports.detections import COLOURS


def test_a_function_is_scored_and_timed(dataset, finder):
    report = evaluate(dataset, finder(), batch_size=4).to_record()
    assert (report["map50"], report["map50_95"], report["labels"], report["images"]) == (1, 1, 18, 6)
    assert report["speed"]["fps"] > 0
    assert report["speed"]["gflops"] is None


@pytest.mark.parametrize(
    ("splits", "asked", "scored"),
    [
        ({"train": 3, "valid": 2, "test": 1}, None, ("test", 1)),
        ({"train": 3, "valid": 2}, None, ("val", 2)),
        ({"train": 3}, None, ("train", 3)),
        ({"train": 3, "valid": 2}, "valid", ("val", 2)),
        ({"train": 3, "valid": 2}, "all", ("all", 5)),
    ],
)
def test_the_held_out_split_is_scored_by_default(squares, finder, tmp_path, splits, asked, scored):
    about = evaluate(squares(tmp_path, splits), finder(), split=asked).to_record()["dataset"]
    assert (about["split"], about["images"]) == scored


def test_a_larger_limit_keeps_the_images_of_a_smaller_one(dataset, finder):
    few, more = ({r.source for r in evaluate(dataset, finder(), limit=n).selection.images} for n in (2, 4))
    assert (len(few), len(more), few < more) == (2, 4, True)


@pytest.mark.parametrize(("label", "class_map"), [("RED_square", None), ("blob", {"Blob": "red square"})])
def test_classes_are_matched_by_name(squares, finder, tmp_path, label, class_map):
    result = evaluate(squares(tmp_path, name="Red Square"), finder(label), class_map=class_map)
    assert (result.map50, result.details["classes"]["matched"]) == (1, {label: "Red Square"})


def test_a_model_with_no_class_in_common_is_refused_before_it_runs_if_its_classes_are_known(dataset, finder):
    with pytest.raises(InputError, match=r"none of the model's classes \(blob\).*--class-map"):
        evaluate(dataset, finder("blob"))
    model = finder(0)
    model.class_names = ["blob"]
    with pytest.raises(InputError, match="none of the model's classes"):
        evaluate(dataset, model)
    assert model.calls == 0
    with pytest.raises(InputError, match="did you mean 'blob'"):
        evaluate(dataset, model, class_map={"blobb": "square"})


def test_unmatched_classes_are_reported_and_their_labels_are_misses(dataset, finder):
    data, model = read_dataset(dataset), finder(1)
    model.class_names = ["dog", "square"]
    data.categories += [{"id": 0, "name": "Square"}, {"id": 2, "name": "pole"}]
    data.images[0].annotations.append(type(data.images[0].annotations[0])(99, 2, (1, 80, 5, 9)))
    result = evaluate(data, model)
    assert result.map50 == 0.5
    assert result.details["classes"] == {
        "matched": {"square": "square"},
        "model_only": ["dog"],
        "dataset_only": ["pole"],
    }
    only_squares = evaluate(data, model, classes=["square"])
    assert only_squares.map50 == 1
    assert not evaluate(data, model, baseline=only_squares).details["baseline"]["same_labels"]
    assert evaluate(data, model, classes=["square"], baseline=result).details["baseline"]["change"]["map50"] == 0


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ("boxes", "returned a str"),
        (([[0, 0, 5, 5]], [0.5], [0]), "could mean any class"),
        (([[9, 9, 5, 5]], [0.5], ["square"]), "not x y width height"),
        (([[0, 0, 5, 5]], [np.nan], ["square"]), "not a finite number"),
        (([[0, 0, 5, 5]], [0.5, 0.4], ["square"]), "2 scores and 1 labels"),
        ({"boxes": [[0, 0, 5, 5]], "scores": [0.5], "category_ids": [7]}, "category id 7"),
    ],
)
def test_what_a_function_returns_is_checked(dataset, returned, message):
    with pytest.raises(InputError, match=message):
        evaluate(dataset, lambda image: returned)


def test_a_broken_image_is_named_and_the_rest_are_scored(squares, cli, tmp_path):
    root = squares(tmp_path / "data")
    broken = root / "images" / "2.png"
    broken.write_bytes(broken.read_bytes()[:90])
    (root / "images" / "3.png").unlink()
    run = cli("evaluate", root, "--model", "red:find", "--json")
    report = json.loads(run.out)
    assert (run.status, report["images"], report["map50"], len(report["skipped"])) == (1, 4, 1, 2)
    assert "2.png" in run.err
    assert "3.png" in run.err


@pytest.mark.parametrize("invisible", ["keep", "ignore", "drop"])
def test_every_source_label_of_a_written_dataset_is_scored(dataset, finder, tmp_path, invisible):
    from advsynth.synthesis import generate

    fog = {"effects": [{"effect": "Haze", "visibility_m": 60}]}
    generate(
        dataset,
        {"conditions": {"clear": {"effects": []}, "fog": fog}},
        tmp_path / "out",
        workers=1,
        invisible=invisible,
    )
    scores = evaluate(tmp_path / "out", finder()).scores
    clear, hazy = scores.by_condition["clear"], scores.by_condition["fog"]
    assert (clear.labels, hazy.labels, clear.map50) == (18, 18, 1)
    assert hazy.visible.labels < 18
    assert hazy.map50 < hazy.visible.map50
    assert scores.by_distance["0-10 m"].recall > scores.by_distance["50-100 m"].recall
    assert evaluate(tmp_path / "out", finder(), conditions=["fog"]).map50 == hazy.map50


def test_json_is_all_that_goes_to_standard_output(dataset, cli):
    run = cli("evaluate", dataset, "--model", "red:find", "--json")
    assert (run.status, json.loads(run.out)["map50_95"], json.loads(run.out)["format_version"]) == (0, 1, 1)
    assert "chatter" in run.err


def test_the_functions_are_not_hidden_by_their_modules():
    code = (
        "import advsynth.evaluation.stress.sweep, advsynth.evaluation.evaluate; "
        "from advsynth.evaluation import evaluate, stress; print(callable(evaluate), callable(stress))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True True\n"


def test_a_stopped_run_resumes_unless_the_function_has_other_weights(dataset, finder, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        evaluate(dataset, finder(die_after=4), out=tmp_path)
    with pytest.raises(OutputError, match="other detections"):
        evaluate(dataset, finder(redness=250), out=tmp_path)
    # Two images were left, and one more is run again to see that the function has not changed.
    assert (evaluate(dataset, model := finder(), out=tmp_path).map50_95, model.calls) == (1, 3)


@pytest.mark.parametrize("change", [{"confidence": 0.5}, {"limit": 2}, {"max_detections": 1}, {"predictions": []}])
def test_other_settings_are_another_run(dataset, tmp_path, change):
    same = {"predictions": [{"image_id": 0, "category_id": 1, "bbox": [6, 10, 20, 20], "score": 0.9}], "out": tmp_path}
    evaluate(dataset, **same)
    with pytest.raises(OutputError, match="holds another run"):
        evaluate(dataset, **same | change)


def test_a_function_in_a_file_is_scored_without_torch_or_the_renderer(dataset, tmp_path):
    (tmp_path / "mine.py").write_text("def detect(image):\n    return [[6, 10, 26, 30]], [0.9], ['square']\n")
    code = (
        "import sys; from advsynth.evaluation import evaluate; "
        "print(evaluate(*sys.argv[1:]).scores.overall.recall > 0, {'torch', 'numba'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, dataset, f"{tmp_path / 'mine.py'}:detect"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "True set()\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either a model"),
        (["--model", "red:fnd"], "cannot load the model red:fnd"),
        (["--model", "red:find", "--split", "tset"], "unknown split"),
        (["--model", "red:find", "--class-map", "square"], "MODEL_CLASS=DATASET_CLASS"),
        (["--model", "red:find", "--class", "sqare"], "did you mean 'square'"),
        (["--model", "red:find", "--confidence", "25"], "between 0 and 1"),
        (["--model", "red:find", "--heatmaps"], "need a network"),
        (["--model", "red:find", "--precision", "bf16"], "its own precision"),
        (["--predictions", "none.json"], "there is no file"),
    ],
)
def test_bad_options_get_one_line(dataset, cli, tmp_path, arguments, message):
    run = cli("evaluate", dataset, *arguments)
    assert (run.status, run.out, len(run.err.strip().splitlines())) == (2, "", 1)
    assert message in run.err
    assert not list(tmp_path.iterdir())


def test_the_change_over_a_baseline_of_each_kind(dataset, cli, tmp_path):
    (tmp_path / "report.json").write_text(
        cli("evaluate", dataset, "--model", "red:blind", "--out", "old", "--json").out
    )
    for baseline, paired in (("old", True), ("old/predictions.json", True), ("report.json", False)):
        over = json.loads(cli("evaluate", dataset, "--model", "red:find", "--baseline", baseline, "--json").out)[
            "baseline"
        ]
        assert (over["map50"], over["change"]["map50"], over["change"]["by_class"]["square"]["recall"]) == (0, 1, 1)
        assert over["same_labels"]
        assert (over["intervals"] and over["intervals"]["map50"]["low"]) == (1 if paired else None)
    other = cli("evaluate", dataset, "--model", "red:find", "--baseline", "old", "--limit", 2)
    assert "+1.000" in other.out
    assert "other images" in other.err
    surer = cli("evaluate", dataset, "--model", "red:find", "--baseline", "report.json", "--confidence", 0.5, "--json")
    assert {"map50", "recall"} & set(json.loads(surer.out)["baseline"]["change"]) == {"map50"}


def test_a_baseline_in_memory_and_one_from_a_newer_version(dataset, finder, tmp_path):
    before = evaluate(dataset, finder())
    assert evaluate(dataset, lambda image: None, baseline=before).details["baseline"]["change"]["map50"] == -1
    (tmp_path / "new.json").write_text(json.dumps(before.to_record() | {"format_version": 2}))
    with pytest.raises(InputError, match="format version 2"):
        evaluate(dataset, finder(), baseline=tmp_path / "new.json")


def test_pictures_tell_true_positives_from_errors_and_replace_earlier_ones(dataset, finder, tmp_path):
    def colours_shown(model, count):
        evaluate(dataset, model, out=tmp_path, pictures=count, overwrite=True)
        files = list(tmp_path.glob("pictures/*.jpg"))
        assert len(files) == count
        pixels = np.asarray(Image.open(files[0]))[:-30].astype(int)
        return {
            kind
            for kind, colour in COLOURS.items()
            if (abs(pixels - ImageColor.getrgb(colour)).max(2) < 15).sum() > 200
        }

    assert colours_shown(finder(), 3) == {"true positive"}
    assert colours_shown(lambda image: ([[90, 70, 120, 90]], [0.9], ["square"]), 1) == {"missed", "false positive"}


def test_an_output_inside_the_dataset_is_not_read_as_input(squares, finder, tmp_path):
    root = squares(tmp_path)
    first = evaluate(root, finder(), out=root / "scores", pictures=2).to_record()["dataset"]
    assert evaluate(root, finder()).to_record()["dataset"] == first


def test_only_lost_images_of_the_scored_split_set_the_status(squares, cli, tmp_path):
    root = squares(tmp_path / "data", {"train": 3, "val": 2})
    (root / "train/images/train0.png").unlink()
    (root / "train/images/train1.png").write_text("no image")
    run = cli("evaluate", root, "--model", "red:find")
    assert run.status == 0
    assert "1 x missing image" in run.err
    for split in ("train", "all"):
        run = cli("evaluate", root, "--model", "red:find", "--split", split, "--json")
        assert (run.status, len(json.loads(run.out)["skipped"])) == (1, 2)


def test_files_of_one_name_are_different_models(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    for folder, score in (("old", 0.5), ("new", 0.75)):
        (tmp_path / folder).mkdir()
        code = f"def find(image):\n    return [[0, 0, 9, 9]], [{score}], ['square']\n"
        (tmp_path / folder / "twin_model.py").write_text(code)
        assert evaluate(dataset, f"{tmp_path / folder}/twin_model.py:find").detections[0].scores.tolist() == [score]
    with pytest.raises(InputError, match="No such file"):
        evaluate(dataset, f"{tmp_path}/twin_model.py:find")
