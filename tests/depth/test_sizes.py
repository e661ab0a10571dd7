import numpy as np
import pytest

from advsynth.depth.sizes import boxes_in_frame, inverse_from_size, object_heights
from advsynth.errors import InputError
from advsynth.scene import Intrinsics


@pytest.mark.parametrize(
    ("names", "overrides", "heights"),
    [
        ([], None, []),
        (["Car", "cars", "BUSES", "bus", "traffic_cone", "Pedestrian"], {}, [1.5, 1.5, 3.2, 3.2, 0.7, 1.7]),
        (["insulator", "绝缘子", ""], {}, [np.nan] * 3),
        (["car", "taxi", "Bird-Nest"], {"car": 1.4, "bird nest": 0.5}, [1.4, 1.4, 0.5]),
        (["truck", "lorry"], {"truck": 3.5, "lorry": 4}, [3.5, 4.0]),
    ],
)
def test_heights_come_from_overrides_then_defaults(names, overrides, heights):
    np.testing.assert_array_equal(object_heights(names, overrides), heights)


@pytest.mark.parametrize("size", [0, -1, float("nan"), "tall"])
def test_a_bad_size_is_refused_by_name(size):
    with pytest.raises(InputError, match="'car'"):
        object_heights(["car"], {"car": size})


def test_boxes_are_clipped_and_empty_ones_dropped_with_their_heights():
    boxes = [[90, 10, 30, 10], [100 - 1e-13, 5, 3, 5], [200, 0, 5, 5], [np.nan, 0, 5, 5], [1, 2, 3, 4]]
    corners, heights = boxes_in_frame(boxes, [1, 2, 3, 4, -5], 100, 50)
    assert corners.tolist() == [[90, 10, 100, 20], [1, 2, 4, 6]]
    np.testing.assert_array_equal(heights, [1, np.nan])


@pytest.mark.parametrize(("boxes", "heights"), [([[1, 2, 3]], None), ([[1, 2, 3, 4]], [1, 2])])
def test_misshapen_labels_are_refused(boxes, heights):
    with pytest.raises(InputError, match="boxes"):
        boxes_in_frame(boxes, heights, 100, 50)


def test_size_is_height_but_for_a_rod_its_length():
    corners = np.array([[0, 0, 100, 75], [0, 0, 240, 10]], float)
    inverse = inverse_from_size(corners, np.array([1.5, 2.4]), Intrinsics(1000, 1000, 0, 0))
    assert 1 / inverse == pytest.approx([20, 10], rel=0.01)
