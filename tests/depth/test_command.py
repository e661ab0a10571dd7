import os
import shutil

import numpy as np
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
    assert "Depth scale: assumed for 3 images" in result.stdout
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
    with pytest.raises(OutputError, match=r"another run.*height_m"):
        run(root, "--depth", "geometry", "--out", tmp_path / "out", "--camera-height", 9)


def test_an_export_resumes_keeps_edits_and_follows_its_images(field, write, monkeypatch):
    root = write({f"{name}.png": field[0] + n for n, name in enumerate("abcd")})
    arguments = root, "--depth", "geometry", "--out", root / "maps"
    run(*arguments, "--limit", 3)
    original, old = ((root / f"maps/{name}.npy").read_bytes() for name in "ab")
    write({"maps/a.npy": field[1], "b.png": field[0][:, ::-1]})
    asked, get = [], DepthProvider.get
    monkeypatch.setattr(DepthProvider, "get", lambda *given: asked.append(given[1].source) or get(*given))
    result = run(*arguments)
    assert asked == ["b.png", "d.png"]
    assert "assumed for 4 images" in result.stdout and "a.npy" in result.stderr
    assert np.array_equal(np.load(root / "maps/a.npy"), field[1])
    assert (root / "maps/b.npy").read_bytes() != old

    run(*arguments, "--previews")
    run(*arguments, "--limit", 1)
    assert len(list(root.glob("maps/previews/*"))) == 4
    assert np.array_equal(np.load(root / "maps/a.npy"), field[1])
    run(*arguments, "--overwrite")
    assert (root / "maps/a.npy").read_bytes() == original


def test_overwrite_replaces_another_export_but_not_the_users_files_or_its_input(field, write):
    root = write({"a.png": field[0]})
    run(root, "--depth", "geometry", "--out", root / "maps", "--previews")
    write({"maps/notes.txt": "mine"})
    run(root, "--depth", "geometry", "--out", root / "maps", "--camera-height", 9, "--overwrite")
    assert '"camera", "camera"' in (root / "maps/a.origin").read_text()
    assert (root / "maps/notes.txt").exists() and not (root / "maps/previews").exists()
    with pytest.raises(OutputError, match="its own input"):
        run(root, "--depth", root / "maps", "--out", root / "maps", "--overwrite")


def test_an_export_with_no_records_as_0_2_0_wrote_it_is_continued(field, write):
    root = write({"a.png": field[0], "b.png": field[0] + 1})
    run(root, "--depth", "geometry", "--out", root / "maps", "--limit", 1)
    shutil.rmtree(root / "maps/.advsynth")
    with pytest.raises(OutputError, match="another run"):
        run(root, "--depth", "geometry", "--out", root / "maps", "--near", 3)
    assert run(root, "--depth", "geometry", "--out", root / "maps").exit_code == 0
    assert sorted(path.name for path in root.glob("maps/[ab]*")) == ["a.npy", "a.origin", "b.npy", "b.origin"]


def test_auto_does_not_take_an_unfinished_export_for_the_datasets_own_maps(field, write):
    root = write({"sub/a.png": field[0], "sub/b.png": field[0], "depth/a.npy": field[1], "depth/b.npy": field[1]})
    run(root, "--out", root / "sub/depth", "--limit", 1)
    assert run(root, "--out", root / "sub/depth").exit_code == 0
    assert (root / "sub/depth/sub/b.npy").exists()


def test_an_image_that_kills_its_worker_is_named_and_the_rest_are_done(field, write):
    class Fatal(DepthProvider):
        def get(self, record, photo):
            return os._exit(1) if record.source == "b.png" else DepthProvider.get(self, record, photo)

    dataset = read_dataset(write({"a.png": field[0], "b.png": field[0], "depth/a.npy": field[1]}))
    good, bad = dataset.images
    results = fill_cache(Fatal(dataset), [bad] + [good] * 31, workers=2)
    assert "b.png: its worker died" in results[0].problem
    assert [result.scale_source for result in results[1:]] == ["measured"] * 31


def test_a_missing_map_is_named_and_the_rest_are_done(field, write):
    result = run(write({"a.jpg": field[0], "b.jpg": field[0], "depth/b.npy": field[1]}))
    assert result.exit_code == 1
    assert "Depth scale: measured for 1 image" in result.stdout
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
