import io
import pickle
import shutil
import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from advsynth.datasets import read_dataset, read_photo
from advsynth.depth import DepthProvider, DepthSettings
from advsynth.depth.mapfiles import read_values
from advsynth.errors import InputError


def coded(metres, per_metre):
    return np.where(np.isinf(metres), 65535, metres * per_metre).round().astype(np.uint16)


def assert_same(depth, metres):
    np.testing.assert_allclose(depth.inverse.astype(np.float32), 1 / metres, rtol=0.005)


FORMS = {
    "npy": ("a.npy", lambda z: z, "unit: m"),
    "npy of no stated unit": ("a.npy", lambda z: z, ""),
    "npy with batch and channel axes": ("a.npy", lambda z: z[None, ..., None].astype(np.float64), "unit: Meters"),
    "npy, big-endian and by columns": ("a.npy", lambda z: np.asfortranarray(z.astype(">f4")), "unit: m"),
    "npy with a far value for sky": ("a.npy", lambda z: np.minimum(z, np.float32(1e10)), "sky: 1e10"),
    "inverse": ("a.npy", lambda z: 1 / z, "unit: inverse"),
    "png in mm": ("a.png", lambda z: coded(z, 1000), "unit: mm\nsky: 65535"),
    "png in cm, from Windows": ("a.PNG", lambda z: coded(z, 100), "\ufeffunit: cm\r\nsky: 65535\r\n"),
    "png as KITTI's": ("a_depth.png", lambda z: coded(z, 256), "unit: kitti\nsky: 65535"),
    "png with a fraction": ("a.jpg.png", lambda z: coded(z, 500), "unit: 1/500\nsky: 65535"),
    "png of three equal channels": ("a.png", lambda z: np.dstack([coded(z, 200)] * 3), "unit: 0.005\nsky: 65535"),
    "tiff": ("a.tif", lambda z: z, "unit: m"),
    "tiff of doubles": ("a.tiff", lambda z: z.astype(np.float64), "unit: m"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_metres(form, field, write, depth_of):
    image, metres = field
    name, convert, description = FORMS[form]
    depth = depth_of(write({"images/a.jpg": image, f"depth/{name}": convert(metres), "depth/depth.yaml": description}))
    assert_same(depth, metres)
    assert depth.to_record() == {"source": "files", "scale_source": "measured"}


def test_the_option_overrides_the_folders_unit(field, write, depth_of):
    image, metres = field
    root = write({"a.jpg": image, "depth/a.npy": metres, "depth/depth.yaml": "unit: m"})
    assert_same(depth_of(root), metres)
    assert_same(depth_of(root, unit="cm"), metres / 100)


def test_the_camera_pose_is_read_from_the_ground_in_the_map(field, write):
    image, metres = field
    dataset = read_dataset(write({"a.jpg": image, "depth/a.npy": metres}))
    _, camera = DepthProvider(dataset).get(dataset.images[0], read_photo(dataset.images[0]))
    focal_px = camera.intrinsics(128, 96).fy
    assert camera.pitch_deg == pytest.approx(-np.degrees(np.arctan(8 / focal_px)), abs=1)
    assert camera.height_m == pytest.approx(160 / focal_px, rel=0.05)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_disparity_is_scaled_by_the_camera_and_is_not_called_measured(dtype, field, write, depth_of):
    image, metres = field
    root = write({"a.jpg": image, "depth/a.npy": (700 / metres).round().astype(dtype)})
    depth = depth_of(root, unit="disparity", camera={"height_m": 1.6})
    assert depth.scale_source == "camera"
    assert np.isinf(depth.metres[:40, :70]).all()
    assert depth.metres[30, 83] == pytest.approx(8, rel=0.15)
    assert depth.metres[90, 20] < depth.metres[60, 20] < depth.metres[45, 20]


@pytest.mark.parametrize("unit", ["disparity", "inverse"])
def test_a_zero_on_the_ground_is_no_reading_and_not_sky(unit, field, write, depth_of):
    image, metres = field
    disparity = 1 / metres
    disparity[70:76, 30:40] = 0
    depth = depth_of(write({"a.jpg": image, "depth/a.npy": disparity}), unit=unit)
    assert depth.metres[73, 35] == pytest.approx(depth.metres[73, 60], rel=0.1)


@pytest.mark.parametrize(
    ("convert", "cause"),
    [
        (lambda z: coded(z, 256), "whole numbers"),
        (lambda z: 300 / z, "could be disparity"),
        (lambda z: np.minimum(z, 64) / 64, "normalised"),
        (lambda z: z * 1000, "a lot for metres"),
    ],
)
def test_an_unclear_unit_is_asked_for_before_any_work(convert, cause, field, write):
    image, metres = field
    with pytest.raises(InputError, match=f"{cause}.*--depth-unit.*depth.yaml"):
        DepthProvider(read_dataset(write({"a.jpg": image, "depth/a.npy": convert(metres)})))


def pickled():
    file = io.BytesIO()
    np.save(file, np.array([[{}]], object))
    return file.getvalue()


def huge_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 30_000, 30_000, 16, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + struct.pack(">I17sI", 13, header, zlib.crc32(header)) + b"\0\0\0\0IDAT"


GREY = np.tile(np.arange(96, dtype=np.uint8)[:, None], 128)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.png", cv2.applyColorMap(GREY, cv2.COLORMAP_INFERNO), "colour-mapped preview"),
        ("a.png", GREY, "256 levels"),
        ("a.jpg", GREY, "JPEG"),
        ("a.npy", pickled(), "not plain numbers"),
        ("a.npy", b"", "damaged"),
        ("a.png", b"", "damaged"),
        ("a.png", huge_png(), "900 MP; the limit is 200 MP"),
        ("a.npy", np.ones((2, 96, 128), np.float32), "H x W"),
        ("a.npy", np.zeros((96, 128), np.float32), "no reading"),
        ("a.npy", np.ones((96, 96), np.float32), "96x96.*stretched: true"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_map_is_refused_by_name(name, content, cause, field, write, depth_of):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        depth_of(write({"a.jpg": field[0], f"depth/{name}": content}), unit="m")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("units: m", "did you mean 'unit'"),
        ("unit: furlong", "unknown depth unit"),
        ("unit:mm", "expected lines"),
        ("unit: [", "depth.yaml"),
        ("sky: blue", "sky must be a number"),
        ("orientation: left", "unknown orientation"),
        ("format_version: 2", "newer advsynth"),
    ],
)
def test_a_bad_description_gets_one_line(text, cause, field, write, depth_of):
    with pytest.raises(InputError, match=cause) as caught:
        depth_of(write({"a.jpg": field[0], "depth/a.npy": field[1], "depth/depth.yaml": text}))
    assert "\n" not in str(caught.value)


@settings(derandomize=True, deadline=None, max_examples=80, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(suffix=st.sampled_from([".npy", ".png", ".tif"]), at=st.integers(0, 160), junk=st.binary(max_size=3))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_damaged_file_is_read_or_refused_and_never_crashes(suffix, at, junk, write):
    path = write({f"a{suffix}": np.arange(1, 49, dtype=np.uint16).reshape(6, 8)}) / f"a{suffix}"
    data = path.read_bytes()
    path.write_bytes(data[:at] + junk + data[at + len(junk) :] if junk else data[:at])
    try:
        assert read_values(path).ndim == 2
    except InputError as error:
        assert path.name in str(error)


@pytest.mark.parametrize(
    ("images", "maps"),
    [
        (["a/1.jpg", "b/1.jpg"], ["depth/a/1.npy", "depth/b/1.npy"]),
        (["1.jpg", "b/1.jpg"], ["depth/1.npy", "depth/b/1.npy"]),
        (["images/a/1.jpg", "images/b/1.jpg"], ["depth/a/1.npy", "depth/b/1.npy"]),
        (["train/images/1.jpg", "val/images/1.jpg"], ["depth/train/1.npy", "depth/val/1.npy"]),
        (["train/images/1.jpg", "val/images/1.jpg"], ["train/depth/1.npy", "val/depth/1.npy"]),
        (["a.jpg", "a.png"], ["depth/a.jpg.npy", "depth/a.png.npy"]),
        (["é/图 1.v2.jpg", "é/图 1.jpg"], ["depth/图 1.v2.npy", "depth/图 1.npy"]),
    ],
)
def test_each_image_gets_its_own_map(images, maps, field, write, depth_of):
    image, metres = field
    root = write(dict.fromkeys(images, image) | {maps[0]: metres, maps[1]: 2 * metres})
    assert_same(depth_of(root, images[0]), metres)
    assert_same(depth_of(root, images[1]), 2 * metres)


@pytest.mark.parametrize("images", [["a/1.jpg", "b/1.jpg"], ["1.jpg", "1.png"]])
def test_one_map_never_serves_two_images(images, field, write, depth_of):
    with pytest.raises(InputError, match=f"could belong to {images[0]} or to {images[1]}"):
        depth_of(write(dict.fromkeys(images, field[0]) | {"depth/1.npy": field[1]}))


def test_values_are_preferred_to_a_preview_beside_them(field, write, depth_of):
    image, metres = field
    assert_same(depth_of(write({"a.jpg": image, "depth/a.png": image, "depth/a.npy": metres})), metres)


def test_a_missing_or_bad_map_fails_only_its_own_image(field, write, depth_of):
    image, metres = field
    root = write({"a.jpg": image, "b.jpg": image, "c.jpg": image, "depth/a.npy": b"x", "depth/b.npy": metres})
    assert_same(depth_of(root, "b.jpg"), metres)
    with pytest.raises(InputError, match=r"no depth map for c\.jpg; expected .*depth/c\.npy"):
        depth_of(root, "c.jpg")


def test_maps_that_match_nothing_are_an_error_and_not_a_reason_to_use_a_model(field, write, depth_of):
    with pytest.raises(InputError, match="named after an image"):
        depth_of(write({"a.jpg": field[0], "depth/other.npy": field[1]}))


def as_stored(array, orientation):
    """What a camera would store for this upright array, by Pillow's reading of the tag."""
    image = Image.fromarray(array)
    image.getexif()[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)
    return np.array(ImageOps.exif_transpose(image))


@pytest.mark.parametrize("way", ["upright", "stored"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_maps_follow_exif_rotation(orientation, way, field, write, depth_of):
    image, metres = field
    values = as_stored(metres, orientation) if way == "stored" else metres
    root = write({"a.jpg": as_stored(image, orientation), "depth/a.npy": values}, orientation)
    if orientation < 5:
        with pytest.raises(InputError, match="orientation: upright"):
            depth_of(root, unit="m")
        write({"depth/depth.yaml": f"orientation: {way}"})
    assert_same(depth_of(root, unit="m"), metres)


@pytest.mark.parametrize(("size", "description"), [((64, 48), ""), ((384, 288), ""), ((100, 100), "stretched: true")])
def test_a_map_of_another_size_lands_on_its_image(size, description, field, write, depth_of):
    image, metres = field
    other = cv2.resize(metres, size, interpolation=cv2.INTER_NEAREST_EXACT)
    depth = depth_of(write({"a.jpg": image, "depth/a.npy": other, "depth/depth.yaml": description}))
    assert depth.shape == metres.shape
    assert depth.metres[20:38, 81:85] == pytest.approx(8, rel=0.1)
    assert (depth.metres[20:38, [77, 88]] > 200).all()
    assert depth.metres[80, 20] == pytest.approx(metres[80, 20], rel=0.05)


def test_an_edited_map_is_read_again(field, write, depth_of):
    image, metres = field
    root = write({"a.jpg": image, "depth/a.npy": metres})
    assert_same(depth_of(root), metres)
    write({"depth/a.npy": 3 * metres})
    assert_same(depth_of(root), 3 * metres)


def test_the_provider_stays_small_and_holds_no_paths_in_its_records(field, write):
    root = write({"0.jpg": field[0], "depth/0.npy": field[1]})
    for number in range(1, 100):
        shutil.copy(root / "0.jpg", root / f"{number}.jpg")
        shutil.copy(root / "depth/0.npy", root / f"depth/{number}.npy")
    dataset = read_dataset(root)
    provider = DepthProvider(dataset, DepthSettings(root / "depth"))
    sent = pickle.dumps(provider)
    assert len(sent) < 1500
    assert pickle.loads(sent).map_file(dataset.images[0]) == root / "depth/0.npy"
    assert str(root.parent) not in repr([provider.describe(), provider.settings.to_record()])


@pytest.mark.parametrize(("spelt", "unit"), [("Metres", "m"), ("centimeter", "cm"), ("millimetres", "mm")])
def test_a_unit_may_be_spelt_out(spelt, unit):
    assert DepthSettings(unit=spelt).unit == unit
