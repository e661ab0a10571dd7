import numpy as np
import pytest

from advsynth import Camera, Depth, InputError
from advsynth.scene import Intrinsics, linear_to_srgb, srgb_to_linear


def test_srgb_has_its_published_values_and_inverts():
    assert srgb_to_linear([0, 0.5, 1]) == pytest.approx([0, 0.21404, 1], abs=1e-5)
    coded = np.linspace(0, 1, 256)
    assert linear_to_srgb(srgb_to_linear(coded)) == pytest.approx(coded)


def test_a_camera_holds_at_any_size_and_either_way_up():
    camera = Camera.from_focal_px(721, 1242, 375)
    assert camera.intrinsics(1242, 375) == pytest.approx((721, 721, 621, 187.5))
    assert camera.intrinsics(750, 2484) == pytest.approx((1442, 1442, 375, 1242))


def test_intrinsics_and_records_give_the_camera_back():
    lens = Intrinsics(500, 700, -20, 300)
    camera = Camera(height_m=30, pitch_deg=-40).with_intrinsics(lens, 640, 640)
    assert Camera(**camera.to_record()).intrinsics(640, 640) == pytest.approx(lens)


@pytest.mark.parametrize(
    ("pose", "down"), [({}, (0, 1, 0)), ({"pitch_deg": -90}, (0, 0, 1)), ({"roll_deg": 90}, (1, 0, 0))]
)
def test_gravity(pose, down):
    assert Camera(**pose).down == pytest.approx(down, abs=1e-12)


@pytest.mark.parametrize("bad", [{"fov_deg": 0}, {"fov_deg": None}, {"height_m": -1}, {"pitch_deg": float("nan")}])
def test_a_bad_camera_is_named(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        Camera(**bad)


def test_depth_is_inverse_metres_with_sky_at_zero():
    metres = np.array([[2, np.inf]], dtype=np.float32)
    depth = Depth.from_metres(metres)
    assert depth.inverse.tolist() == [[0.5, 0]]
    assert depth.metres.tolist() == metres.tolist() == [[2, np.inf]]


@pytest.mark.parametrize("bad", [[], [1.0], [[0.0]], [[-1.0]], [[np.nan, 1]], np.ones((2, 2, 3))])
def test_bad_metres_are_refused(bad):
    with pytest.raises(InputError):
        Depth.from_metres(bad)


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_bad_inverse_depth_is_refused(bad):
    with pytest.raises(InputError, match="finite and never negative"):
        Depth.from_inverse([[0.1, bad]])
