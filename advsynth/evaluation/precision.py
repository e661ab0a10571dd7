"""Average precision from matches, with a weight on each image: 1 to score it, 0 to leave it out, more to resample."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from advsynth.evaluation.matching import EVERYTHING, FALSE, HIT, IOU_THRESHOLDS, Matches, View

RECALLS = np.linspace(0.0, 1.0, 101)

Floats = NDArray[np.float64]


def label_counts(matches: Matches, weights: Floats, view: View = (EVERYTHING, False)) -> Floats:
    """Rows x classes: how many labels count under each row of `weights` (rows x images)."""
    counted = matches.counted[view]
    where = matches.label_class[counted], matches.label_image[counted]
    table = csr_array((np.ones(len(where[0])), where), shape=(len(matches.class_names), len(matches.images)))
    return (table @ weights.T).T


def average_precision(
    matches: Matches, weights: Floats, view: View = (EVERYTHING, False), thresholds: int = len(IOU_THRESHOLDS)
) -> Floats:
    """Rows x classes x thresholds: COCO's 101-point AP under each row of `weights` (rows x images).

    A class without labels has NaN. Only the first `thresholds` IoU thresholds are computed.
    """
    labels = label_counts(matches, weights, view)
    by_image = np.ascontiguousarray(weights.T)
    result = np.zeros((*labels.shape, thresholds))
    bounds = np.searchsorted(matches.found_class, np.arange(len(matches.class_names) + 1))
    for index in np.flatnonzero(labels.any(axis=0)):
        own = slice(bounds[index], bounds[index + 1])
        for threshold in range(thresholds):
            outcomes = matches.outcomes[view][threshold, own]
            result[:, index, threshold] = _area(outcomes, matches.found_image[own], by_image, labels[:, index])
    result[labels == 0] = np.nan
    return result


def _area(outcomes: NDArray[np.int8], images: NDArray[np.intp], by_image: Floats, labels: Floats) -> Floats:
    """Area under one precision-recall curve for each column of `by_image`.

    The curve's corners all lie at hits, so the false detections are only summed between one hit and the next.
    """
    hits = np.flatnonzero(outcomes == HIT)
    if not len(hits):
        return np.zeros(len(labels))
    false = np.flatnonzero(outcomes[: hits[-1]] == FALSE)
    starts = np.concatenate(([0], np.searchsorted(false, hits)))
    before_hit = csr_array((np.ones(len(false)), images[false], starts), shape=(len(hits), len(by_image)))
    right = np.cumsum(by_image[images[hits]].T, axis=1)
    wrong = np.cumsum((before_hit @ by_image).T, axis=1)
    precision = right / np.maximum(right + wrong, 1e-12)
    envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    reached = np.searchsorted(RECALLS, right / np.maximum(labels, 1e-12)[:, None], side="right")
    return (envelope * np.diff(reached, axis=1, prepend=0)).sum(axis=1) / len(RECALLS)
