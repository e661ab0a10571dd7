import hashlib
import io
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps
from PIL.ExifTags import IFD, Base

from advsynth.datasets import ImageRecord, encode_image, read_photo
from advsynth.errors import InputError
from advsynth.scene.camera import Camera

NOISE = np.random.default_rng(0).integers(0, 256, (40, 100, 3), dtype=np.uint8)


def saved(path, image=None, image_format=None, **options):
    (image or Image.fromarray(NOISE)).save(path, image_format, **options)
    return path


def exif(orientation=1, **tags):
    result = Image.Exif()
    result[Base.Orientation] = orientation
    result.get_ifd(IFD.Exif).update({Base[name]: value for name, value in tags.items()})
    return result


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pixels_are_upright(tmp_path, suffix, orientation):
    path = saved(tmp_path / f"a.{suffix}", exif=exif(orientation))
    with path.open("rb") as file:
        expected = np.asarray(ImageOps.exif_transpose(Image.open(file)))
    pixels = read_photo(path).pixels
    assert pixels.shape == ((100, 40, 3) if orientation > 4 else (40, 100, 3))
    assert np.abs(pixels.astype(int) - expected).max() <= 2
    assert pixels.flags.c_contiguous and pixels.flags.writeable


def test_the_tag_can_be_ignored(tmp_path):
    path = saved(tmp_path / "a.png", exif=exif(6))
    assert np.array_equal(read_photo(path, orientation="ignore").pixels, NOISE)
    with pytest.raises(InputError, match="did you mean 'ignore'"):
        read_photo(path, orientation="ignored")


def test_real_orientations_agree(real_data):
    folder = real_data / "exports/exif-orientation"
    upright = read_photo(folder / "Landscape_1.jpg").pixels[::8, ::8].astype(int)
    for number in (0, 2, 3, 5, 6, 7, 8):
        assert np.abs(read_photo(folder / f"Landscape_{number}.jpg").pixels[::8, ::8] - upright).mean() < 4


def test_drone_mpo_with_broken_xmp(tmp_path):
    xmp = b'<x:xmpmeta <rdf drone-dji:RelativeAltitude="+42.50" drone-dji:GimbalPitchDegree="-90.10" drone-dji:GpsLat'
    tags = exif(FocalLengthIn35mmFilm=24, FocalLength=8.8, FNumber=2.2)
    tags.get_ifd(IFD.GPSInfo)[2] = (48.0, 8.0, 1.0)
    first, second = Image.new("RGB", (90, 60), "red"), Image.new("RGB", (30, 20), "blue")
    path = saved(tmp_path / "DJI_0001.JPG", first, "MPO", save_all=True, append_images=[second], exif=tags, xmp=xmp)
    photo = read_photo(path)
    assert photo.pixels.shape == (60, 90, 3) and photo.pixels[..., 0].min() > 250
    assert photo.camera == pytest.approx({"fov_deg": 73.74, "aperture_mm": 4, "height_m": 42.5, "pitch_deg": -90}, 1e-3)
    assert Camera(**photo.camera).height_m == 42.5
    assert photo.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize(
    ("options", "camera"),
    [
        ({}, {}),
        ({"xmp": b'd:GimbalPitchDegree="+0.00" d:RelativeAltitude="-3.2"'}, {}),
        ({"xmp": b"<d:GimbalPitchDegree>-30.5</d:GimbalPitchDegree>"}, {"pitch_deg": -30.5}),
        ({"exif": exif(FocalLengthIn35mmFilm=0, FocalLength=4.0, FNumber=0.0)}, {}),
        ({"exif": exif(FocalLengthIn35mmFilm=24, ExifImageWidth=4000, ExifImageHeight=3000)}, {}),
        ({"exif": b"Exif\0\0II*\0\xff\xff\xff\x7f"}, {}),
    ],
    ids=["nothing", "false zero", "elements", "zeros", "cropped since", "broken"],
)
def test_camera_holds_only_what_is_believable(tmp_path, options, camera):
    assert read_photo(saved(tmp_path / "a.jpg", **options)).camera == camera


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("grey.jpg", Image.new("L", (8, 8), 90), (90, 90, 90)),
        ("one-bit.png", Image.new("1", (8, 8), 1), (255, 255, 255)),
        ("clear.png", Image.new("RGBA", (8, 8), (9, 9, 9, 0)), (255, 255, 255)),
        ("half.png", Image.new("RGBA", (8, 8), (0, 0, 255, 128)), (127, 127, 255)),
        ("grey-alpha.png", Image.new("LA", (8, 8), (60, 255)), (60, 60, 60)),
        ("palette.png", Image.new("RGB", (8, 8), (51, 102, 204)).quantize(), (51, 102, 204)),
        ("cmyk.jpg", Image.new("CMYK", (8, 8), (255, 0, 0, 0)), (0, 255, 255)),
        ("deep.png", Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)), (100, 100, 100)),
        ("deep.tif", Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)), (100, 100, 100)),
        ("é 图 1.BMP", Image.new("RGB", (8, 8), (1, 2, 3)), (1, 2, 3)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_mode_becomes_rgb(tmp_path, name, image, colour):
    pixels = read_photo(saved(tmp_path / name, image)).pixels
    assert pixels.shape == (8, 8, 3) and pixels.dtype == np.uint8
    assert np.abs(pixels.astype(int) - colour).max() <= 1


def test_16_bit_colour_is_scaled_whatever_the_extension_says(tmp_path):
    (tmp_path / "a.jpg").write_bytes(encode_image(NOISE.astype(np.uint16) * 257, "png"))
    assert np.array_equal(read_photo(tmp_path / "a.jpg").pixels, NOISE)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_profiles_are_converted_to_srgb(tmp_path, suffix):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"_XYZ").replace(b"bXYZ", b"rXYZ").replace(b"_XYZ", b"bXYZ")
    image = Image.new("RGB", (8, 8), (200, 100, 30))
    for profile, colour in ((srgb, (200, 100, 30)), (b"broken", (200, 100, 30)), (swapped, (30, 100, 200))):
        pixels = read_photo(saved(tmp_path / f"a.{suffix}", image, icc_profile=profile)).pixels
        assert np.abs(pixels.astype(int) - colour).max() <= 2


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp", "tif"])
@pytest.mark.parametrize("fraction", [0, 0.02, 0.6, 0.95])
def test_truncated_files_are_named(tmp_path, suffix, fraction, capfd):
    path = saved(tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(InputError, match=f"^b/a.{suffix}: "):
        read_photo(ImageRecord(1, path, f"b/a.{suffix}"))
    assert capfd.readouterr().err == ""


def test_a_thumbnail_does_not_hide_truncation_and_a_trailer_is_none(tmp_path, jpeg):
    data = saved(tmp_path / "a.jpg", comment=jpeg(8, 8)).read_bytes()
    (tmp_path / "a.jpg").write_bytes(data + b"a motion photo's video")
    assert read_photo(tmp_path / "a.jpg").pixels.shape == NOISE.shape
    (tmp_path / "a.jpg").write_bytes(data[:-500])
    with pytest.raises(InputError, match="truncated"):
        read_photo(tmp_path / "a.jpg")


def test_errors_carry_no_absolute_path(tmp_path):
    with pytest.raises(InputError, match=r"^a\.jpg: No such file or directory$"):
        read_photo(ImageRecord(1, tmp_path / "a.jpg", "a.jpg"))


def test_a_file_that_changed_size_since_it_was_listed(tmp_path):
    with pytest.raises(InputError, match="is 100x40, but its labels are for 50x20"):
        read_photo(ImageRecord(1, saved(tmp_path / "a.jpg"), "a.jpg", width=50, height=20))


def test_the_limit_is_read_from_the_header(tmp_path):
    data = bytearray(saved(tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", 20_000, 10_001)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(InputError, match="20000x10001 pixels is past the limit of 200 MP"):
        read_photo(tmp_path / "a.png")


def test_no_array_is_made_beyond_the_one_that_opencv_returns(tmp_path, jpeg):
    (tmp_path / "a.jpg").write_bytes(jpeg(1500, 1000, orientation=3))
    tracemalloc.start()
    pixels = read_photo(tmp_path / "a.jpg").pixels
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert pixels.nbytes <= peak < 1.2 * pixels.nbytes


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.sampled_from(["JPEG", "PNG", "WEBP", "BMP", "TIFF"]),
    st.dictionaries(st.integers(0, 220), st.integers(0, 15), max_size=3),
)
def test_damaged_headers_give_pixels_or_a_message(build, image_format, damage):
    file = io.BytesIO()
    Image.fromarray(NOISE[:12, :16]).save(file, image_format, exif=exif(6, FocalLengthIn35mmFilm=24))
    data = bytearray(file.getvalue())
    for position, value in damage.items():
        data[position % len(data)] ^= value
    try:
        photo = read_photo(build({"a.jpg": bytes(data)}) / "a.jpg")
    except InputError as error:
        assert damage and "a.jpg: " in str(error)
    else:
        assert photo.pixels.shape[2] == 3 and Camera(**photo.camera).fov_deg > 0


@pytest.mark.parametrize("image_format", ["jpg", "png", "webp"])
def test_encoding_keeps_colours_and_writes_no_metadata(image_format):
    image = Image.open(io.BytesIO(encode_image(np.full((16, 24, 3), (200, 90, 10), np.uint8), image_format)))
    assert np.abs(np.asarray(image).astype(int) - (200, 90, 10)).max() <= 3
    assert not {"exif", "xmp", "icc_profile"} & set(image.info)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((NOISE, "gif"), "unknown image format"),
        ((NOISE, "jpg", 0), "quality"),
        ((NOISE / 255,), "cannot hold float64"),
        ((np.zeros((1, 17_000, 3), np.uint8), "webp"), "16,383"),
    ],
)
def test_encoding_refuses(arguments, message):
    with pytest.raises(InputError, match=message):
        encode_image(*arguments)
