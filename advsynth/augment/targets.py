"""Samples as tensors, in the form that torchvision's detectors take."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from advsynth.augment.labels import instance_mask
from advsynth.augment.sample import Sample

_INLINE_BYTES = 16_384


class Target(dict[str, Any]):
    """A dict whose small tensors leave a worker by value. Each would otherwise take a shared-memory file."""

    def __reduce__(self) -> tuple[Any, ...]:
        small = {key: value.numpy() for key, value in self.items() if _is_small(value)}
        return _rebuilt, ({key: small.get(key, value) for key, value in self.items()}, list(small))


def collate(batch: Sequence[tuple[Tensor, Target]]) -> tuple[Tensor | list[Tensor], list[Target]]:
    """A batch's images and targets. Images of one size come as one tensor, B x 3 x H x W, and others as a list."""
    images, targets = [image for image, _ in batch], [target for _, target in batch]
    if any(image.shape != images[0].shape for image in images):
        return images, targets
    return torch.utils.data.default_collate(images), targets


def image_tensor(pixels: NDArray[np.uint8], dtype: torch.dtype) -> Tensor:
    """3 x H x W, as uint8 or as floats in 0..1."""
    planes = np.empty((3, *pixels.shape[:2]), np.uint8)
    cv2.split(pixels, list(planes))
    image = torch.from_numpy(planes)
    return image if dtype == torch.uint8 else image.to(dtype).div_(255)


def instance_arrays(
    sample: Sample, kept: Sequence[int], labels: Mapping[int, int], *, masks: bool, keypoints: int
) -> dict[str, NDArray]:
    """The fields that have a row for each of the annotations `kept`. `keypoints` is how many each has; 0 for none."""
    annotations = [sample.annotations[index] for index in kept]
    boxes = sample.boxes[list(kept)].astype(np.float32)
    areas = boxes[:, 2] * boxes[:, 3]
    boxes[:, 2:] += boxes[:, :2]
    arrays: dict[str, NDArray] = {
        "boxes": boxes,
        "labels": np.array([labels[each.category_id] for each in annotations], np.int64),
        "area": np.array([a.extra.get("area") or area for a, area in zip(annotations, areas, strict=True)], np.float32),
        "iscrowd": np.array([bool(each.extra.get("iscrowd")) for each in annotations], np.int64),
    }
    if masks:
        stacked = np.array([instance_mask(each, sample.size) for each in annotations], np.uint8)
        arrays["masks"] = stacked.reshape(len(annotations), *sample.size[::-1])
    if keypoints:
        arrays["keypoints"] = np.zeros((len(annotations), keypoints, 3), np.float32)
        for rows, each in zip(arrays["keypoints"], annotations, strict=True):
            points = np.reshape(each.extra.get("keypoints") or (), (-1, 3))
            rows[: len(points)] = points
    return arrays


def _is_small(value: object) -> bool:
    plain = type(value) is Tensor and value.is_cpu and not value.requires_grad and value.dtype != torch.bfloat16
    return plain and isinstance(value, Tensor) and value.nbytes <= _INLINE_BYTES


def _rebuilt(values: dict[str, Any], small: list[str]) -> dict[str, Any]:
    return values | {key: torch.from_numpy(values[key]) for key in small}
