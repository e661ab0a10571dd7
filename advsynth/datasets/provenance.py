"""Where an image that advsynth wrote came from: its photograph, its condition, its labels and its clear pair."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from advsynth.datasets import Annotation, ImageRecord
from advsynth.datasets.splits import origin_of

# The condition of an image that advsynth did not write.
ORIGINAL = "original"
# The condition of the copies that it wrote without weather.
CLEAR = "clear"

_WEATHER_STEPS = frozenset({"RandomFog", "RandomRain", "RandomSnow"})


def additions(item: ImageRecord | Annotation) -> dict[str, Any]:
    """What advsynth recorded about an image or a label that it wrote; empty for any other."""
    added = item.extra.get("advsynth")
    return added if isinstance(added, dict) else {}


def every_label(record: ImageRecord) -> list[Annotation]:
    """The image's labels, with those that advsynth set aside because the weather had erased them."""
    aside = additions(record).get("dropped") or ()
    return [*record.annotations, *(Annotation(a["id"], a["category_id"], tuple(a["bbox"]), a) for a in aside)]


def condition_of(record: ImageRecord) -> str:
    """The condition that advsynth wrote the image in, or ``original``."""
    return str(additions(record).get("condition", ORIGINAL))


def source_image_of(record: ImageRecord) -> str:
    """The source that advsynth made the image from, or the image's own name."""
    return origin_of(record) or record.source


def has_weather(record: ImageRecord) -> bool:
    """Whether advsynth gave the image weather: by an effect, a styliser or an Albumentations step."""
    added = additions(record)
    return bool(added.get("effects") or added.get("stylizer") or _WEATHER_STEPS & {*added.get("transforms", ())})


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
        name = _bare(source_image_of(record))
        original = None if additions(record).get("copy") else named.get(name) or named.get(PurePosixPath(name).name)
        pair = original or copies.get(_view(record))
        if pair and not is_clear_copy(record) and (pair.width, pair.height) == (record.width, record.height):
            pairs[record.source] = pair
    return pairs


def _bare(source: str) -> str:
    return source.removesuffix(PurePosixPath(source).suffix)


def _view(record: ImageRecord) -> str:
    added, boxes = additions(record), sorted(label.bbox for label in every_label(record))
    return repr([source_image_of(record), added.get("copy"), added.get("camera"), boxes])
