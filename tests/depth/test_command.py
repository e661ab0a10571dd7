import pytest
from typer.testing import CliRunner

from advsynth.cli.app import app
from advsynth.cli.depth_options import depth_settings
from advsynth.datasets import read_dataset, read_photo
from advsynth.depth import DepthProvider, DepthSettings
from advsynth.depth.prepare import fill_cache
from advsynth.errors import InputError, OutputError


def run(*arguments):
    return CliRunner().invoke(app, ["depth", *map(str, arguments)], catch_exceptions=False)


def test_exported_maps_read_back_exactly_and_stay_honest_about_their_metres(field, write):
    image = field[0]
    root = write({"a/1.jpg": image, "b/1.jpg": image[:, ::-1], "b/1.png": image[8:]})
    result = run(root, "--depth", "geometry", "--out", root / "maps", "--previews")
    assert result.exit_code == 0
    assert "metres assumed: 3 images" in result.stdout
    assert read_photo(root / "maps/previews/a/1.jpg").pixels.shape == (96, 256, 3)

    dataset = read_dataset(root)
    assert len(dataset.images) == 3
    direct, exported = (DepthProvider(dataset, DepthSettings(source)) for source in ("geometry", root / "maps"))
    for record in dataset.images:
        (made, camera), (read, read_camera) = (source.get(record, read_photo(record)) for source in (direct, exported))
        assert read.inverse.tobytes() == made.inverse.tobytes()
        assert read.to_record() == {"source": "geometry", "scale_source": "assumed"}
        assert read_camera == camera


def test_an_image_with_no_extension_is_exported_under_its_name(field, write, depth_of):
    root = write({"labels.json": '{"images": [{"id": 1, "file_name": "frame"}], "annotations": []}', "a.jpg": field[0]})
    (root / "a.jpg").rename(root / "frame")
    run(root, "--depth", "geometry", "--out", root / "depth")
    assert depth_of(root).source == "geometry"


def test_an_export_that_lost_its_origin_is_not_taken_for_a_measurement(field, write, depth_of):
    root = write({"a.jpg": field[0]})
    run(root, "--depth", "geometry", "--out", root / "depth")
    (root / "depth/a.origin").unlink()
    with pytest.raises(InputError, match="where the map's metres came from"):
        depth_of(root)


def test_an_export_never_overwrites_or_mixes(field, write, tmp_path):
    root = write({"a.jpg": field[0], "depth/a.npy": field[1]})
    with pytest.raises(OutputError, match="did not write"):
        run(root, "--depth", "geometry", "--out", root / "depth")
    for _ in range(2):
        assert run(root, "--depth", "geometry", "--out", tmp_path / "out").exit_code == 0
    with pytest.raises(OutputError, match="other settings"):
        run(root, "--depth", "geometry", "--out", tmp_path / "out", "--camera-height", 9)


def test_a_missing_map_is_named_and_the_rest_are_done(field, write):
    result = run(write({"a.jpg": field[0], "b.jpg": field[0], "depth/b.npy": field[1]}))
    assert result.exit_code == 1
    assert "metres measured: 1 image" in result.stdout
    assert "no depth map for a.jpg" in result.stderr


def test_several_processes_fill_the_cache_with_the_same_bytes(field, write, tmp_path):
    image, metres = field
    files = {f"{n}.png": image + n for n in range(4)} | {f"depth/{n}.npy": metres + n for n in range(4)}
    dataset = read_dataset(write(files))
    results = []
    for workers in (1, 2):
        provider = DepthProvider(dataset, DepthSettings(cache_dir=tmp_path / str(workers)))
        outcomes = fill_cache(provider, dataset.images * 8, workers=workers)
        results.append((outcomes, {path.name: path.read_bytes() for path in provider.cache.folder.glob("*/*")}))
    assert results[0] == results[1]
    assert len(results[0][1]) == 4


def test_options_become_settings():
    settings = depth_settings(camera_height=30, camera_pitch=0, object_size=["traffic light = 0.9m", "car=2"])
    assert settings.camera == {"height_m": 30, "pitch_deg": 0}
    assert settings.object_sizes == {"traffic light": 0.9, "car": 2}


@pytest.mark.parametrize("text", ["car", "=2", "car=", "car=1,5", "car=1.5,bus=3", "car=15cm"])
def test_a_bad_object_size_is_refused(text):
    with pytest.raises(InputError, match=r"as in car=1\.5"):
        depth_settings(object_size=[text])
