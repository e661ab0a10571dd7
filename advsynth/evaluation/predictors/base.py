"""The `Predictor` interface, and a user's function behind it. Imports no torch."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from advsynth.checks import unknown, whole_number
from advsynth.errors import InputError
from advsynth.evaluation.predictors.user_code import code_of, users_code
from advsynth.models.devices import check_device_name

Pixels = NDArray[np.uint8]

PRECISIONS = ("fp32", "bf16", "fp16")
# Detections below this barely move AP, and there are very many of them.
MIN_SCORE = 0.001
UNKNOWN_COST: dict[str, Any] = {"parameters": None, "gflops": None, "device": None}

_RETURNS = "boxes (N x 4, x1 y1 x2 y2 in pixels), scores, and labels or category_ids"


@dataclass(frozen=True, slots=True, eq=False)
class Prediction:
    """Detections on one image, with the model's class names.

    Attributes:
        boxes: N x 4: x, y, width and height in pixels.
        labels: A text is the model's name for a class. An integer is a category id of the dataset.
    """

    boxes: NDArray[np.float64]
    scores: NDArray[np.float64]
    labels: Sequence[str | int]

    def __post_init__(self) -> None:
        shape, scores, labels = np.shape(self.boxes), len(self.scores), len(self.labels)
        if (shape != (scores, 4) and np.size(self.boxes) + scores) or labels != scores:
            raise InputError(f"boxes of shape {shape} came with {scores} scores and {labels} labels")
        if not (np.isfinite(self.boxes).all() and np.isfinite(self.scores).all()):
            raise InputError("the model gave a box or a score that is not a finite number")

    @classmethod
    def from_corners(cls, corners: Any, scores: Any, labels: Sequence[str | int]) -> Self:
        """From x1, y1, x2, y2 boxes, as lists, arrays or tensors."""
        boxes = np.array(_plain(corners), np.float64)
        made = cls(boxes if boxes.size else np.zeros((0, 4)), np.array(_plain(scores), np.float64).reshape(-1), labels)
        made.boxes[:, 2:] -= made.boxes[:, :2]
        return made

    def to_record(self) -> dict[str, Any]:
        """Plain values; `from_record` gives the same prediction back."""
        return {"boxes": self.boxes.tolist(), "scores": self.scores.tolist(), "labels": list(self.labels)}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        boxes = np.array(record["boxes"], np.float64).reshape(-1, 4)
        return cls(boxes, np.array(record["scores"], np.float64), record["labels"])


@dataclass(frozen=True, slots=True)
class InferenceSettings:
    """How a network is run.

    Attributes:
        device: With ``auto``, a model that is already in memory stays where it is.
        precision: fp32, or bf16 or fp16 by autocast.
        image_size: The longer side that the network sees; None is the model's own.
        batch_size: None is 1 on the CPU and 8 elsewhere.
    """

    device: str = "auto"
    precision: str = "fp32"
    image_size: int | None = None
    batch_size: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "device", check_device_name(self.device))
        if self.precision not in PRECISIONS:
            raise unknown("precision", self.precision, PRECISIONS)
        if self.image_size is not None:
            whole_number("the image size", self.image_size, 32, 8192)
        if self.batch_size is not None:
            whole_number("the batch size", self.batch_size, 1, 1024)


class Predictor(ABC):
    """A detector that is ready to run. Subclass it to put something, such as an enhancer, in front of another.

    Attributes:
        class_names: The classes that it can name; None where that is known only from what it returns.
        opaque: Whether it may have changed though `describe` has not, as a function that loads weights may.
        trained_on: Identities of the source images that it is known to have been trained on.
    """

    trained_on: frozenset[str] = frozenset()
    class_names: Sequence[str] | None = None
    batch_size = 1
    opaque = True

    @abstractmethod
    def predict(self, images: Sequence[Pixels]) -> list[Prediction]:
        """Detections on H x W x 3 RGB images, in each image's own pixels."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Its ``name`` and ``kind``, and whatever else tells it from another model."""

    def identity(self) -> dict[str, Any]:
        """What a resumed run must share of `describe`. Weights are known by their hash, so they may be renamed."""
        return self.describe() | ({} if self.opaque else {"name": None})

    def cost(self, image: Pixels) -> dict[str, Any]:
        """Its ``parameters``, ``gflops`` on this image, and ``device``; None for what cannot be known."""
        return UNKNOWN_COST

    def response(self, image: Pixels) -> NDArray[np.float32]:
        """A coarse map over the image, in 0..1, of how strongly the network's features respond."""
        raise InputError("heatmaps need a network to look into, and a function gives only its boxes")


class FunctionPredictor(Predictor):
    """A function from one image to its detections. Integer labels index its ``class_names`` attribute."""

    def __init__(self, function: Callable[[Pixels], Any], name: str | None = None) -> None:
        self.function = function
        self.name = name or str(getattr(function, "__name__", type(function).__name__))
        names = getattr(function, "class_names", None)
        self._by_index = dict(names if isinstance(names, Mapping) else enumerate(names)) if names is not None else None
        self.class_names = None if self._by_index is None else [str(name) for name in self._by_index.values()]

    def predict(self, images: Sequence[Pixels]) -> list[Prediction]:
        """Call the function on a copy of each image, since it may draw on what it is given."""
        with users_code(f"the model {self.name} failed"):
            return [self._read(self.function(image.copy())) for image in images]

    def describe(self) -> dict[str, Any]:
        """Its name, and a hash of its source code where there is any."""
        revision = hashlib.sha256(code_of(self.function).encode()).hexdigest()[:40]
        return {"name": self.name, "kind": "function", "revision": revision}

    def _read(self, result: Any) -> Prediction:
        if result is None or (isinstance(result, list | tuple) and not result):
            result = (), (), ()
        keys = ("boxes", "scores", "labels", "category_ids")
        if isinstance(result, tuple) and len(result) == 3:
            result = dict(zip(keys, result, strict=False))
        boxes, scores, labels, ids = (
            result.get(key) if isinstance(result, Mapping) else getattr(result, key, None) for key in keys
        )
        if boxes is None or scores is None or (labels is None and ids is None):
            raise InputError(f"it returned a {type(result).__name__}, not a dict of {_RETURNS}")
        named = [int(key) for key in _plain(ids)] if labels is None else [self._name(one) for one in _plain(labels)]
        prediction = Prediction.from_corners(boxes, scores, named)
        if (prediction.boxes[:, 2:] < 0).any():
            raise InputError("a box ends before it starts: boxes are x1 y1 x2 y2, not x y width height")
        return prediction

    def _name(self, label: Any) -> str:
        if isinstance(label, str):
            return str(label)
        if self._by_index is None:
            raise InputError(
                f"its label {label} could mean any class: return names, or the dataset's ids as category_ids, "
                "or give the function a class_names attribute"
            )
        if label not in self._by_index:
            raise InputError(f"its label {label} is not among its {len(self._by_index)} class_names")
        return str(self._by_index[label])


@contextmanager
def eval_mode(module: Any) -> Iterator[None]:
    """Put a torch module in evaluation mode. One that is being trained is left as it was, part by part."""
    training = [part for part in module.modules() if part.training]
    module.eval()
    try:
        yield
    finally:
        for part in training:
            part.training = True


def _plain(values: Any) -> list[Any]:
    """Lists from a tensor on any device, an array, or a sequence of either."""
    if hasattr(values, "tolist"):
        return values.tolist()
    return [value.tolist() if hasattr(value, "tolist") else value for value in values]
