"""Finding the clear image that belongs, pixel for pixel, to an adverse one."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from advsynth.datasets import ImageRecord
from advsynth.evaluation.boxes import additions, condition_of, every_label, photograph_of
from advsynth.recipes.schema import CLEAR


def is_clear_copy(record: ImageRecord) -> bool:
    """Whether advsynth wrote it without weather, beside the images that have some."""
    return condition_of(record) == CLEAR and not additions(record).get("effects")


def clear_pairs(
    images: Sequence[ImageRecord], among: Sequence[ImageRecord], originals: Sequence[ImageRecord] = ()
) -> dict[str, ImageRecord]:
    """By source, the clear pair of each of `images` that has one. A clear copy has none.

    Args:
        among: Its dataset's images, where the pair is the clear copy of the same photograph. The two are no pair
            if an augmentation moved their labels or their camera apart, or if an enhancer has changed the copy.
        originals: The clear images of another dataset, which go first. They are matched by path without extension,
            or else by a file name that only one of them has.
    """
    untouched = (record for record in among if is_clear_copy(record) and "enhancers" not in additions(record))
    copies = {_view(record): record for record in untouched}
    stems = Counter(PurePosixPath(record.source).stem for record in originals)
    named = {stem: record for record in originals if stems[stem := PurePosixPath(record.source).stem] == 1}
    named |= {_bare(record.source): record for record in originals}
    pairs = {}
    for record in images:
        name = _bare(photograph_of(record))
        original = None if additions(record).get("copy") else named.get(name) or named.get(PurePosixPath(name).name)
        pair = original or copies.get(_view(record))
        if pair and not is_clear_copy(record) and (pair.width, pair.height) == (record.width, record.height):
            pairs[record.source] = pair
    return pairs


def _bare(source: str) -> str:
    return source.removesuffix(PurePosixPath(source).suffix)


def _view(record: ImageRecord) -> str:
    added, boxes = additions(record), sorted(label.bbox for label in every_label(record))
    return repr([photograph_of(record), added.get("copy"), added.get("camera"), boxes])
