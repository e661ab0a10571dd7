"""`evaluate`: score a model, or a file of detections, on a labelled dataset."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from advsynth import __version__
from advsynth.checks import number
from advsynth.datasets import Dataset
from advsynth.datasets.listings import read_labelled
from advsynth.datasets.selection import PathLike, Selection, choose_split, narrow
from advsynth.errors import InputError
from advsynth.evaluation import baselines, folders
from advsynth.evaluation.boxes import GroundTruth, ImageDetections
from advsynth.evaluation.classes import ClassMatcher
from advsynth.evaluation.coco_results import CocoResults, parse_results, read_json, to_results
from advsynth.evaluation.leakage import learned_images, without_learned
from advsynth.evaluation.metrics import DEFAULT_CONFIDENCE, Scores, score
from advsynth.evaluation.pictures import marks, write_pictures
from advsynth.evaluation.predictors import InferenceSettings, Predictor, load_predictor
from advsynth.evaluation.running import run_detector
from advsynth.files import write_whole
from advsynth.progress import OnProgress, quiet


@dataclass(frozen=True, slots=True)
class Evaluation:
    """One scored run.

    Attributes:
        scores: Every figure, and the matches for `advsynth.evaluation.bootstrap`.
        selection: The images that were scored.
        found: The detections on each of them.
        details: The rest of the report: ``model``, ``speed``, ``classes``, ``skipped`` and ``baseline``.
    """

    scores: Scores
    selection: Selection = field(repr=False)
    found: Sequence[ImageDetections] = field(repr=False)
    details: Mapping[str, Any]

    @property
    def map50(self) -> float:
        """Mean AP at IoU 0.5."""
        return self.scores.map50

    @property
    def map50_95(self) -> float:
        """Mean AP over IoU 0.5 to 0.95."""
        return self.scores.map50_95

    def to_record(self) -> dict[str, Any]:
        """The report, as ``--json`` prints it."""
        head = {"format_version": folders.FORMAT_VERSION, "advsynth": __version__}
        return {**head, **self.scores.to_record(), "dataset": self.selection.to_record(), **self.details}


def evaluate(
    dataset: Dataset | PathLike,
    model: Any = None,
    *,
    enhancer: Any = None,
    predictions: PathLike | list[dict[str, Any]] | None = None,
    split: str | None = None,
    conditions: Iterable[str] | None = None,
    classes: Iterable[str] | None = None,
    limit: int | None = None,
    include_trained: bool = False,
    orientation: str = "auto",
    class_map: Mapping[Any, str] | None = None,
    confidence: float = DEFAULT_CONFIDENCE,
    max_detections: int | None = None,
    baseline: Evaluation | PathLike | None = None,
    out: PathLike | None = None,
    pictures: int = 0,
    heatmaps: bool = False,
    device: str = "auto",
    precision: str = "fp32",
    image_size: int | None = None,
    batch_size: int | None = None,
    count_flops: bool = True,
    on_progress: OnProgress = quiet,
) -> Evaluation:
    """Score a detector. An image that cannot be read is left out, and named under ``skipped``.

    Args:
        model: Anything that `load_predictor` takes.
        enhancer: Restores each image before the model sees it; anything that `load_enhancer` takes.
        predictions: In place of a model: a COCO results file, or its list.
        split: By default the one that `predictions` are for, else ``test``, else ``val``, else ``all``.
        conditions, classes, limit: Score only these conditions and classes, on at most this many photographs.
        include_trained: Also score the photographs that a checkpoint was trained on, which are otherwise left out.
        orientation: See `read_dataset`.
        class_map: The dataset's name for a model's class, or for a category id of `predictions`.
        confidence: With IoU 0.5, the operating point of precision, recall and pictures.
        baseline: An earlier result, its output folder, its printed report, or a COCO results file.
        out: A folder for the report, the detections and the pictures.
        pictures: How many photographs to draw, each in all its conditions; with `heatmaps`, twice.
        device, precision, image_size, batch_size: See `InferenceSettings`.
        count_flops: Whether to run the first image once more, to count its operations.
    """
    if (model is None) == (predictions is None):
        raise InputError("give either a model (--model) or a COCO results file (--predictions)")
    if enhancer is not None and model is None:
        raise InputError("an enhancer goes in front of a model, and a results file has only its boxes")
    settings = InferenceSettings(device, precision, image_size, batch_size)
    confidence = number("confidence", confidence, 0.0, 1.0)
    number("max_detections", 1 if max_detections is None else max_detections, 1)
    folder = _checked_out(out, pictures, heatmaps)
    earlier = _baseline(baseline)
    if not isinstance(dataset, Dataset):
        dataset = read_labelled(dataset, orientation, need_images=predictions is None or pictures > 0)

    results = None if predictions is None else _results(predictions)
    whole = results.choose_split(dataset) if results and split is None else choose_split(dataset, split)
    selection = narrow(whole, conditions)
    theirs = None
    if earlier and earlier.results and not earlier.report:
        theirs = baselines.found_by(earlier.results, whole, class_map)
    predictor = None if results else load_predictor(model, settings, enhancer)
    learned = learned_images(selection, predictor.trained_on, model) if predictor else set()
    left_out = set() if include_trained else learned
    selection = narrow(without_learned(selection, left_out), limit=limit)
    model_names = predictor.class_names if predictor else None
    matcher = ClassMatcher(dataset.class_names, selection.images, model_names, class_map, classes)
    if heatmaps:
        _check_heatmaps(predictor)

    details: dict[str, Any] = {"speed": None, "skipped": selection.skipped()}
    if predictor:
        run = run_detector(predictor, selection.images, count_flops, on_progress)
        made = run.predictions
        selection = replace(selection, images=[record for record in selection.images if record.source in made])
        details |= {"model": predictor.describe(), "speed": run.speed, "skipped": selection.skipped() + run.skipped}
    elif results:
        made = results.assign(whole, class_map)
        details["model"] = {"name": results.name, "kind": "predictions"}
    found = [
        matcher.convert(made[record.source]) if record.source in made else ImageDetections.of()
        for record in selection.images
    ]
    matcher.check()
    scores = score(selection.images, found, matcher.scored, confidence=confidence, max_detections=max_detections)
    details |= {
        "images_without_detections": sum(not len(some.scores) for some in found),
        "trained_on": sum(record.source in learned for record in selection.images),
        "left_out_as_trained": len(left_out),
        "classes": matcher.to_record(),
        "baseline": baselines.compare(scores, selection, matcher.scored, earlier, theirs) if earlier else None,
    }
    result = Evaluation(scores, selection, found, details)
    if folder:
        _write(result, folder, matcher.scored, pictures, predictor if heatmaps else None, on_progress)
    return result


def _checked_out(out: PathLike | None, pictures: int, heatmaps: bool) -> Path | None:
    number("the number of pictures", pictures, 1 if heatmaps else 0)
    if out is None:
        if pictures:
            raise InputError("pictures need a folder to go in: give `out`")
        return None
    folders.check_free(Path(out).expanduser(), "evaluate")
    return Path(out).expanduser()


def _check_heatmaps(predictor: Predictor | None) -> None:
    """Refuse before the run, not after it."""
    if predictor is None:
        raise InputError("heatmaps need a network to look into, and a results file has only its boxes")
    predictor.response(np.zeros((64, 64, 3), np.uint8))


def _results(predictions: PathLike | list[dict[str, Any]]) -> CocoResults:
    if isinstance(predictions, list):
        return parse_results(predictions, "the predictions")
    return parse_results(read_json(Path(predictions).expanduser()), Path(predictions).name)


def _baseline(given: Evaluation | PathLike | None) -> baselines.Baseline | None:
    if isinstance(given, Evaluation):
        name = given.details["model"]["name"]
        return baselines.Baseline(name, given.to_record(), _results(to_results(given.selection.images, given.found)))
    return None if given is None else baselines.read_baseline(given)


def _write(
    result: Evaluation,
    out: Path,
    scored: Mapping[int, str],
    pictures: int,
    looked_into: Predictor | None,
    on_progress: OnProgress,
) -> None:
    images = result.selection.images
    with folders.claimed(out, "evaluate"):
        write_whole(out / baselines.PREDICTIONS_FILE, json.dumps(to_results(images, result.found)))
        write_whole(out / baselines.REPORT_FILE, json.dumps(result.to_record(), indent=2) + "\n")
        # An earlier run's pictures would pass for this one's.
        for stale in [path for kind in ("boxes", "heatmap") for path in out.glob(f"pictures/**/*.{kind}.jpg")]:
            stale.unlink()
        if pictures:
            drawn = narrow(result.selection, limit=pictures)
            found = {record.source: some for record, some in zip(images, result.found, strict=True)}
            shown = {
                record.source: marks(GroundTruth.of(record), found[record.source], scored, result.scores.confidence)
                for record in drawn.images
            }
            write_pictures(out / "pictures", drawn, shown, looked_into, on_progress)
