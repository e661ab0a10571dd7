import json

import numpy as np
import pytest

from advsynth.datasets import encode_image
from advsynth.synthesis import generate

WIDTH, HEIGHT = 96, 64


@pytest.fixture(scope="session")
def make_source():
    """A COCO dataset with depth maps. Each image has a car at 5 m and, as a polygon, a kite at 150 m."""

    def make_source(root, count=4, splits=(None,), seed=0):
        rng = np.random.default_rng(seed)
        metres = np.geomspace(300, 4, HEIGHT, dtype=np.float32)[:, None].repeat(WIDTH, axis=1)
        metres[:4], metres[44:60, 10:40], metres[8:20, 60:76] = np.inf, 5, 150
        for split in splits:
            folder = root / split if split else root
            (folder / "images").mkdir(parents=True)
            (folder / "depth").mkdir()
            images, annotations = [], []
            for n in range(count):
                name = f"{split or 'photo'}-{n}"
                pixels = np.clip(rng.uniform(60, 160, 3) + rng.normal(0, 12, (HEIGHT, WIDTH, 3)), 0, 255)
                pixels[44:60, 10:40], pixels[8:20, 60:76] = (200, 30, 30), (20, 20, 120)
                (folder / "images" / f"{name}.jpg").write_bytes(encode_image(pixels.astype(np.uint8)))
                np.save(folder / "depth" / f"{name}.npy", metres)
                images.append(
                    {"id": 10 + n, "file_name": f"{name}.jpg", "width": WIDTH, "height": HEIGHT, "flight": n // 2}
                )
                car = {"category_id": 3, "bbox": [10, 44, 30, 16], "area": 480, "attributes": {"parked": True}}
                kite = {"category_id": 7, "bbox": [60, 8, 16, 12], "area": 96, "segmentation": [[60, 8, 76, 8, 68, 20]]}
                annotations += [
                    {"id": 2 * n + k, "image_id": 10 + n, "iscrowd": 0} | each for k, each in enumerate((car, kite))
                ]
            categories = [{"id": 3, "name": "car"}, {"id": 7, "name": "風筝"}]
            coco = {"images": images, "annotations": annotations, "categories": categories}
            (folder / "annotations.json").write_text(json.dumps(coco))
        return root

    return make_source


@pytest.fixture
def source(make_source, tmp_path):
    return make_source(tmp_path / "photos")


@pytest.fixture
def run(source, tmp_path):
    """Generate in this process, into a folder of the test's."""

    def run(recipe="haze", out="out", **options):
        return generate(options.pop("src", source), recipe, out and tmp_path / out, **{"workers": 1} | options)

    return run


@pytest.fixture(scope="session")
def tree():
    """Everything in a folder, hidden things too: the bytes of each file, and None for each folder."""

    def tree(root):
        return {
            path.relative_to(root).as_posix(): path.read_bytes() if path.is_file() else None for path in root.rglob("*")
        }

    return tree


@pytest.fixture(scope="session")
def coco():
    return lambda result, name="train": json.loads((result.out / "annotations" / f"{name}.json").read_bytes())


@pytest.fixture(scope="session")
def long_run(make_source, tmp_path_factory, tree):
    """A source that takes long enough to be interrupted, and the bytes of its unbroken `robustness` run."""
    folder = tmp_path_factory.mktemp("long")
    source = make_source(folder / "photos", 40)
    return source, tree(generate(source, "robustness", folder / "out", workers=1).out)
