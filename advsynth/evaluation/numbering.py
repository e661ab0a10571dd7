"""Results files whose category ids are not the dataset's but places in its list of classes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from advsynth.datasets.yolo import class_index
from advsynth.errors import InputError
from advsynth.evaluation.boxes import Labels, overlaps
from advsynth.evaluation.predictors import Prediction
from advsynth.evaluation.selection import Selection

_IMAGES_PROBED = 200
# Another numbering is suspected where it would put right the class of this share of the objects found.
_TELLING_SHARE = 0.7


def in_dataset_ids(
    made: Mapping[str, Prediction], selection: Selection, name: str, *, from_one: bool
) -> dict[str, Prediction]:
    """The detections with the dataset's category ids.

    Args:
        from_one: The file's writer is known to count the classes from 1, where its ids allow that.

    Raises:
        InputError: The boxes show that the ids are places, counted from 0 or from 1.
    """
    ids = list(class_index(selection.dataset))
    used = {label for prediction in made.values() for label in prediction.labels}
    counted_from: dict[int, dict[str | int, int]] = {first: dict(enumerate(ids, first)) for first in (0, 1)}
    possible = {first: id_of for first, id_of in counted_from.items() if used <= id_of.keys()}
    if from_one and 1 in possible:
        return {key: replace(some, labels=[possible[1][label] for label in some.labels]) for key, some in made.items()}

    rivals = {first: id_of for first, id_of in possible.items() if any(id_of[label] != label for label in used)}
    pairs = _pairs(made, selection) if rivals else []
    for first, id_of in rivals.items():
        put_right = sum(label != truth == id_of[label] for label, truth in pairs)
        if pairs and put_right >= _TELLING_SHARE * len(pairs):
            names = selection.dataset.class_names
            example = ",".join(f"{place}={names[key]}" for place, key in list(id_of.items())[:4])
            raise InputError(
                f"{name} seems to count the classes from {first}, which is not how the dataset numbers them; "
                f"name each id to score, as in --class-map {example}"
            )
    return dict(made)


def _pairs(made: Mapping[str, Prediction], selection: Selection) -> list[tuple[str | int, int]]:
    """For each labelled object that has a detection on it: the id of the surest one, and the object's own."""
    pairs = []
    probed = [record for record in selection.images if record.source in made]
    for record in probed[:: len(probed) // _IMAGES_PROBED + 1]:
        labels, found = Labels.of(record), made[record.source]
        close = (overlaps(found.boxes, labels.boxes, labels.crowd) >= 0.5) & ~labels.crowd
        surest = np.where(close, found.scores[:, None], -np.inf).argmax(axis=0)
        pairs += [(found.labels[surest[k]], int(labels.category_ids[k])) for k in np.flatnonzero(close.any(axis=0))]
    return pairs
