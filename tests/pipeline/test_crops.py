import numpy as np
import pytest

from advsynth import Camera, Depth, LensDrops, Rain, Snow, render
from advsynth.pipeline.warp import Warp

WHOLE = (960, 540)
CROP = Warp(WHOLE, (160, 160), np.array([[1.0, 0, -400], [0, 1, -200], [0, 0, 1]]))


def rendered(effect, camera, size, seeds):
    image = np.tile(np.array([[0, 200], [200, 0]], np.uint8)[..., None], (size[1] // 2, size[0] // 2, 3))
    depth = Depth.from_metres(np.full(size[::-1], 50.0))
    return image, [render(image, effect, depth, camera=camera, seed=seed) for seed in range(seeds)]


@pytest.mark.parametrize("effect", [Rain(5), Rain(75), Snow(0.5), Snow(5)])
def test_a_crop_gets_as_many_drops_and_flakes_as_that_part_of_its_image(effect):
    whole = np.mean([out.particles.mean() for out in rendered(effect, Camera(), WHOLE, 4)[1]])
    crop = np.mean([out.particles.mean() for out in rendered(effect, CROP.camera(Camera()), CROP.size, 24)[1]])
    assert crop == pytest.approx(whole, rel=0.2)


def test_a_crop_gets_few_and_large_lens_drops():
    image, outs = rendered(LensDrops(12), CROP.camera(Camera()), CROP.size, 24)
    covered = [(out.image != image).any(axis=2).sum() for out in outs]
    assert covered.count(0) > 8
    assert max(covered) > 0.5 * (0.04 * WHOLE[0]) ** 2


def test_only_cropping_changes_the_crop_factor():
    cropped = CROP.camera(Camera())
    assert cropped.crop_factor == 6
    assert Camera.from_record(cropped.to_record()) == cropped
    assert Warp.scaling(CROP.size, (320, 320)).camera(cropped).crop_factor == 6
    turned = Warp(WHOLE, WHOLE[::-1], np.array([[0, -1.0, 540], [1, 0, 0], [0, 0, 1]]))
    for warp in (turned, Warp.scaling(WHOLE, (640, 640)), Warp.scaling(WHOLE[::-1], (333, 333))):
        assert warp.camera(Camera()).crop_factor == 1
