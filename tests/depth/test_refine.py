import cv2
import numpy as np
import pytest

from advsynth.depth.refine import refine, smooth_within_edges
from advsynth.errors import InputError


def test_a_coarse_edge_moves_to_the_images_edge_with_no_halo():
    image = np.full((240, 320, 3), (150, 190, 240), np.uint8)
    image[:, 150:163] = 40
    true = np.where(image[..., 0] == 40, 0.1, 0).astype(np.float32)
    coarse = cv2.resize(true, (80, 60), interpolation=cv2.INTER_AREA)
    refined = refine(coarse, image)
    assert np.abs(refined - true).mean() < 0.6 * np.abs(cv2.resize(coarse, (320, 240)) - true).mean()
    assert refined.min() == 0 and refined.max() <= coarse.max()
    assert not refined[:, :140].any()


def test_texture_is_not_copied_into_smooth_depth():
    image = np.random.default_rng(0).integers(0, 256, (120, 160, 3), np.uint8)
    coarse = np.linspace(0.02, 0.2, 30, dtype=np.float32)[:, None].repeat(40, axis=1)
    assert refine(coarse, image).std(axis=1).max() < 0.003


@pytest.mark.parametrize(("shape", "expected"), [((1, 1), (1, 1)), ((7, 300), (7, 300)), ((100, 4096), (50, 2048))])
def test_the_map_has_the_images_size_up_to_a_limit(shape, expected):
    refined = refine(np.full((20, 30), 0.25, np.float16), np.zeros((*shape, 3), np.float32))
    assert refined.shape == expected and refined.dtype == np.float32
    np.testing.assert_allclose(refined, 0.25, rtol=1e-5)


@pytest.mark.parametrize("image", [np.zeros((4, 4), np.uint8), np.zeros((4, 4, 3), np.int32)])
def test_what_is_not_an_rgb_image_is_refused(image):
    with pytest.raises(InputError, match="an image must be"):
        refine(np.ones((2, 2)), image)


def test_values_spread_up_to_an_edge_and_not_over_it():
    guide = np.zeros((40, 60, 3), np.uint8)
    guide[:, 25:] = 200
    values, trust = np.zeros((2, 40, 60), np.float32)
    values[:, -1], trust[:, 0], trust[:, -1] = 1, 1, 1
    result = smooth_within_edges(values, trust, guide, 30, 8)
    assert result[:, :25].max() < 0.05 and result[:, 25:].min() > 0.95
