"""Which boxes a picture of detections shows, and the pictures that `evaluate` writes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from advsynth.datasets import read_photo
from advsynth.datasets.names import output_names
from advsynth.datasets.selection import Selection
from advsynth.evaluation.boxes import GroundTruth, ImageDetections
from advsynth.evaluation.matching import FALSE_POSITIVE, TRUE_POSITIVE, pair_up
from advsynth.evaluation.predictors.base import Predictor
from advsynth.evaluation.running import readable
from advsynth.files import write_whole
from advsynth.progress import OnProgress
from advsynth.reports.detections import DrawnBox, draw_detections
from advsynth.reports.drawing import encoded

_LONGER_SIDE = 1600


def marks(
    labels: GroundTruth, found: ImageDetections, class_names: Mapping[int, str], confidence: float
) -> list[DrawnBox]:
    """The missed labels, the false detections and the hits, at the operating point."""
    sure = found.take(found.scores >= confidence)
    hit, outcomes = pair_up(labels, sure, class_names)
    shown = [
        DrawnBox("missed", box, class_names[key])
        for box, key, excused in zip(labels.boxes.tolist(), labels.category_ids, hit | labels.crowd, strict=True)
        if key in class_names and not excused
    ]
    for kind, outcome in (("false", FALSE_POSITIVE), ("hit", TRUE_POSITIVE)):
        some = sure.take(outcomes == outcome)
        for box, score, key in zip(some.boxes.tolist(), some.scores, some.category_ids, strict=True):
            shown.append(DrawnBox(kind, box, f"{class_names[key]} {score:.2f}"))
    return shown


def write_pictures(
    folder: Path,
    selection: Selection,
    shown: Mapping[str, Sequence[DrawnBox]],
    looked_into: Predictor | None,
    on_progress: OnProgress,
) -> None:
    """Draw each image with its marks and, if a network is given, again under its response."""
    names = output_names(selection.dataset)
    for done, (record, photo) in enumerate(readable(selection.images, read_photo, [], depth=2), 1):
        responses = {".boxes": None} | ({".heatmap": looked_into.response(photo.pixels)} if looked_into else {})
        for suffix, response in responses.items():
            picture = draw_detections(photo.pixels, shown[record.source], _LONGER_SIDE, response=response, legend=True)
            write_whole(folder / f"{names[record.source]}{suffix}.jpg", encoded(picture, ".jpg"))
        on_progress("drawing", done, len(selection.images))
