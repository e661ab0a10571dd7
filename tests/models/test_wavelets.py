import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import correlate1d

from advsynth.models.wavelets import DIRECTIONS_DEG, TRANSFORMS, Bands, dtcwt, dwt


@pytest.mark.parametrize("name", TRANSFORMS)
@settings(derandomize=True, deadline=None, max_examples=40)
@given(height=st.sampled_from([1, 2, 3, 4, 5, 7, 16, 33]), width=st.integers(1, 41))
def test_every_transform_inverts_at_odd_and_tiny_sizes(name, height, width):
    split, join = TRANSFORMS[name]
    maps = torch.randn(2, 3, height, width, generator=torch.Generator().manual_seed(width))
    with torch.autocast("cpu", torch.bfloat16):
        assert (join(split(maps), (height, width)) - maps).abs().max() < 1e-5


def test_the_four_trees_interleave_to_the_published_lowpass():
    maps = torch.randn(1, 1, 12, 10, dtype=torch.float64)
    taps = [tap / 20 for tap in (-1, 5, 12, 5, -1)]
    expected = correlate1d(correlate1d(maps[0, 0].numpy(), taps, 0, mode="mirror"), taps, 1, mode="mirror")
    woven = torch.nn.functional.pixel_shuffle(dtcwt(maps).low[:, 0, 0], 2)[0]
    assert woven.numpy() == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(("band", "degrees"), list(enumerate(DIRECTIONS_DEG)))
def test_each_band_responds_to_its_own_direction(band, degrees):
    down, across = torch.meshgrid(torch.arange(64.0), torch.arange(64.0), indexing="ij")
    normal = math.sin(math.radians(degrees)), math.cos(math.radians(degrees))  # rows run downwards
    stripes = torch.cos(2.4 / max(map(abs, normal)) * (normal[0] * across + normal[1] * down))
    energy = dtcwt(stripes[None, None]).high[..., 4:-4, 4:-4].square().sum((0, 2, 3, 4, 5))
    assert energy.argmax() == band
    assert energy[band] > 1.5 * energy[5 - band]  # the mirror image, which a real transform cannot tell apart


def test_a_shift_changes_it_less_than_a_plain_dwt():
    maps = torch.zeros(1, 1, 32, 32)
    maps[..., 10:19, 12] = maps[..., 20, 8:23] = 1

    def shift_errors(name):
        """How far the bands alone are from moving with the image, and how far their energy changes."""
        split, join = TRANSFORMS[name]
        before, after = split(maps), split(maps.roll((1, 1), (2, 3)))
        first, second = (join(Bands(0 * bands.low, bands.high), (32, 32)) for bands in (before, after))
        return (first.roll((1, 1), (2, 3)) - second).norm() / first.norm(), abs(
            after.high.norm() / before.high.norm() - 1
        )

    for ours, plain in zip(shift_errors("dtcwt"), shift_errors("dwt"), strict=True):
        assert plain > 0.1
        assert ours < plain / 100


def test_gradients_are_right_even_after_a_first_use_in_inference_mode():
    with torch.inference_mode():
        dtcwt(torch.zeros(1, 1, 5, 6, dtype=torch.float64))
    maps = torch.randn(1, 2, 5, 6, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda given: tuple(dtcwt(given)), maps)
    assert sum(part.numel() for part in dwt(maps[..., :4, :])) == 2 * 4 * 6
