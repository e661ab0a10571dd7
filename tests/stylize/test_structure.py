import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from advsynth.errors import InputError
from advsynth.rendering import ObjectState
from advsynth.stylize import Structure, check_structure
from advsynth.stylize.structure import with_structure

BOX = (40, 26, 12, 12)


def erased(image):
    changed = image.copy()
    changed[24:40, 38:54] = image[24:40, 10:26]
    return changed


def moved(image):
    changed = erased(image)
    changed[26:38, 45:57] = image[26:38, 40:52]
    return changed


HARMLESS = {
    "nothing": lambda image: image,
    "channels swapped": lambda image: image[..., ::-1],
    "grey": lambda image: cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None].repeat(3, 2),
    "darkened": lambda image: 255 * (image / 255) ** 1.8,
    "veil": lambda image: 0.1 * image + 190,
    "uneven veil": lambda image: 200 + (image - 200.0) * np.linspace(0.1, 0.9, 64)[:, None, None],
    "grain": lambda image: (image + np.random.default_rng(0).normal(0, 10, image.shape)).clip(0, 255),
}
HARMFUL = {
    "erased": erased,
    "moved": moved,
    "erased under a veil": lambda image: 0.3 * erased(image) + 150,
    "all moved down": lambda image: np.roll(image, 4, 0),
    "flat": lambda image: np.full_like(image, 180),
}


@pytest.mark.parametrize("change", [*HARMLESS, *HARMFUL])
def test_a_12_px_object_is_flagged_only_if_it_is_erased_or_moved(scene, change):
    changed = (HARMLESS | HARMFUL)[change](scene()).round().astype(np.uint8)
    (found,) = check_structure(scene(), changed, [BOX])
    assert found.intact == (change in HARMLESS)


def test_only_the_object_that_was_touched_is_flagged(scene):
    image = scene()
    image[8:20, 70:82] = image[26:38, 40:52]
    assert [each.intact for each in check_structure(image, erased(image), [BOX, (70, 8, 12, 12)])] == [False, True]


def test_contrast_is_the_fraction_that_a_veil_leaves(scene):
    (found,) = check_structure(scene(), (0.3 * scene() + 150).round().astype(np.uint8), [BOX])
    assert found.contrast == pytest.approx(0.3, abs=0.02)


def test_a_mask_keeps_the_background_in_the_box_from_speaking_for_the_object():
    empty = np.full((40, 40, 3), 128, np.uint8)
    empty[8:14, 24:30] = empty[26:32, 9:15] = 255
    image, mask = empty.copy(), np.eye(24, dtype=bool) | np.eye(24, k=1, dtype=bool)
    image[8:32, 8:32][mask] = 80
    assert check_structure(image, empty, [(8, 8, 24, 24)])[0].intact
    assert not check_structure(image, empty, [(8, 8, 24, 24)], [mask])[0].intact


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.tuples(st.floats(-20, 120), st.floats(-20, 80), st.floats(0, 150), st.floats(0, 150)))
def test_any_box_in_an_unchanged_image_is_intact(scene, box):
    assert check_structure(scene(), scene(), [box])[0].intact


def test_no_boxes_and_unlike_shapes(scene):
    assert check_structure(scene(), scene(), []) == []
    with pytest.raises(InputError, match="differ in shape"):
        check_structure(scene(), scene(width=100), [BOX])


@pytest.mark.parametrize(
    ("structure", "contrast", "visible"),
    [(Structure(0.9, 0.5), 0.1, True), (Structure(0.9, 0.2), 0.04, False), (Structure(0.3, 1.0), 0.2, False)],
)
def test_visible_needs_both_structure_and_contrast(structure, contrast, visible):
    record = with_structure(ObjectState(10.0, 0.2, 0.2, 0.0, True), structure).to_record()
    assert (record["contrast"], record["visible"], record["structure"]) == (contrast, visible, structure.score)


def test_float_images_are_judged_like_uint8_and_grey_ones_are_refused(scene):
    image, box = scene(), [(40, 26, 12, 12)]
    moved = np.roll(image, 8, axis=1)
    (found,) = check_structure(image / 255, moved / 255, box)
    assert not found.intact and [found] == check_structure(image, moved, box)
    with pytest.raises(InputError, match="H x W x 3"):
        check_structure(image[..., 0], moved[..., 0], box)
