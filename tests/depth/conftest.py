import cv2
import numpy as np
import pytest
from PIL import Image

from advsynth.datasets import read_dataset, read_photo
from advsynth.depth import DepthProvider, DepthSettings


@pytest.fixture
def cache_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("ADVSYNTH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def field():
    """An image of flat ground under a blue sky with a dark pole 8 m away, and its depth in metres."""
    rows = np.arange(96, dtype=np.float32)[:, None] + np.zeros(128, np.float32)
    metres = np.where(rows >= 42, 160 / np.maximum(rows - 39.5, 1), np.inf).astype(np.float32)
    grass = np.array([80, 110, 50]) + np.random.default_rng(0).integers(-12, 12, (96, 128, 1))
    image = np.where(np.isinf(metres)[..., None], [150, 190, 240], grass).astype(np.uint8)
    image[12:60, 80:86], metres[12:60, 80:86] = (40, 25, 20), 8
    return image, metres


@pytest.fixture
def write(tmp_path, cache_dir):
    """Write files under one dataset folder, each in the format of its suffix, and return the folder."""
    root = tmp_path / "set"

    def write_files(files, orientation=None):
        for name, content in files.items():
            path = root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str | bytes):
                path.write_bytes(content.encode() if isinstance(content, str) else content)
            elif path.suffix == ".npy":
                np.save(path, content)
            elif content.ndim == 3 and content.dtype == np.uint8:
                exif = Image.Exif()
                if orientation:
                    exif[0x0112] = orientation
                Image.fromarray(content).save(path, exif=exif, quality=98, subsampling=0)
            else:
                cv2.imencode(path.suffix.lower(), content)[1].tofile(path)
        return root

    return write_files


@pytest.fixture
def depth_of(cache_dir):
    """The depth of one image of a dataset folder, the first by default."""

    def get(root, image=None, **settings):
        dataset = read_dataset(root)
        record = next(record for record in dataset.images if image in (None, record.source))
        provider = DepthProvider(dataset, DepthSettings(**settings))
        provider.prepare([record])
        return provider.get(record, read_photo(record))[0]

    return get
