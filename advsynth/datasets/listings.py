"""Until evaluation and training have moved to `read_dataset`."""

from advsynth.datasets import Dataset, read_dataset
from advsynth.datasets.outputs import ROOT_FIELD, VAL_FILE  # noqa: F401
from advsynth.datasets.paths import PathLike

LEARNED_FIELD = "advsynth_learned_split"


def read_labelled(src: PathLike, orientation: str, *, need_images: bool = True) -> Dataset:
    return read_dataset(src, orientation=orientation, need_images=need_images)
