"""The inner IoU of equations 27 to 29, and how the weather sets its two factors."""

from torch import Tensor

_RATIO_IN_DOWNPOUR = 0.7
_FUZZ_IN_DOWNPOUR = 1.1


def weather_factors(precipitation: Tensor) -> tuple[Tensor, Tensor]:
    """The ratio and the blur factor for rain or snow of strength 0..1. In dry weather both are one."""
    return 1 + (_RATIO_IN_DOWNPOUR - 1) * precipitation, 1 + (_FUZZ_IN_DOWNPOUR - 1) * precipitation


def inner_iou(first: Tensor, second: Tensor, ratio: Tensor, fuzz: Tensor) -> Tensor:
    """IoU of boxes (..., 4 corners) scaled by `ratio` about their centres, their overlap times `fuzz`; at most 1."""
    centres = [(boxes[..., :2] + boxes[..., 2:]) / 2 for boxes in (first, second)]
    halves = [(boxes[..., 2:] - boxes[..., :2]) / 2 * ratio[..., None] for boxes in (first, second)]
    near = (centres[0] - halves[0]).maximum(centres[1] - halves[1])
    far = (centres[0] + halves[0]).minimum(centres[1] + halves[1])
    shared = _area((far - near).clamp(min=0)) * fuzz
    union = _area(2 * halves[0]) + _area(2 * halves[1]) - shared
    return (shared / union.clamp(min=1e-7)).clamp(max=1)


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]
