import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from advsynth.errors import InputError
from advsynth.evaluation.quality import mean_by_condition, psnr, ssim


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(11, 60), st.integers(11, 60), st.sampled_from([0, 100, 250]), st.sampled_from([2, 20, 200]))
def test_psnr_and_ssim_agree_with_scikit_image(height, width, darkest, noise):
    rng = np.random.default_rng(height * width)
    clear = rng.integers(darkest, 256, (height, width, 3), np.uint8)
    image = (clear + rng.normal(0, noise, clear.shape)).clip(0, 255).astype(np.uint8)
    wang = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False, "channel_axis": 2}
    assert psnr(image, clear) == pytest.approx(peak_signal_noise_ratio(clear, image), abs=1e-6)
    assert ssim(image, clear) == pytest.approx(structural_similarity(clear, image, data_range=255, **wang), abs=1e-4)


def test_equal_tiny_and_unlike_images():
    image = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
    assert (psnr(image, image), ssim(image, image)) == (100, pytest.approx(1, abs=1e-4))
    with pytest.raises(InputError, match="uint8 of one"):
        psnr(image, image / 255)


def test_means_are_over_images():
    assert mean_by_condition([]) == {}
    rows = [("haze", {"psnr": 10}), ("haze", {"psnr": 20}), ("rain", {"psnr": 60})]
    assert mean_by_condition(rows) == {"all": {"psnr": 30}, "haze": {"psnr": 15}, "rain": {"psnr": 60}}
