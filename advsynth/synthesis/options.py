"""What the user chose about the output, apart from its weather and its depth."""

from dataclasses import dataclass

from advsynth.checks import unknown, whole_number
from advsynth.datasets import IMAGE_FORMATS

_CHOICES = {
    "image_format": IMAGE_FORMATS,
    "format": ("coco", "yolo"),
    "invisible": ("keep", "ignore", "drop"),
    "backend": ("numba", "torch"),
}


@dataclass(frozen=True, slots=True)
class Options:
    """Choices that shape the bytes of a dataset.

    Attributes:
        seed: Every sample's seed derives from it, as do new splits and the conditions of a mix.
        image_format: ``jpg``, ``png`` or ``webp``.
        format: ``yolo`` writes YOLO labels beside the COCO files.
        layers: Also write transmission, particle mask, relit scene, depth and airlight.
        invisible: What becomes of a label whose object the weather erased: ``keep``, ``ignore`` or ``drop``.
        backend: ``torch`` renders on the device of the depth settings.
        orientation: How EXIF orientation is treated; see `advsynth.datasets.read_photo`.
    """

    seed: int = 0
    image_format: str = "jpg"
    format: str = "coco"
    layers: bool = False
    invisible: str = "keep"
    backend: str = "numba"
    orientation: str = "auto"

    def __post_init__(self) -> None:
        object.__setattr__(self, "seed", whole_number("the seed", self.seed, 0, 2**53 - 1))
        for name, choices in _CHOICES.items():
            spelt = str(getattr(self, name)).lower().replace("jpeg", "jpg")
            if spelt not in choices:
                raise unknown(f"--{name.replace('_', '-')}", getattr(self, name), choices)
            object.__setattr__(self, name, spelt)
