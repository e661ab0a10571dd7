import io
import json
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

from advsynth.files import atomic


def _jpeg(width=100, height=40, orientation=None, shade=128):
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    file = io.BytesIO()
    Image.fromarray(np.full((height, width, 3), shade, np.uint8)).save(file, "JPEG", exif=exif)
    return file.getvalue()


@pytest.fixture(scope="session")
def jpeg():
    """The bytes of a flat JPEG."""
    return _jpeg


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Write a fresh folder from {path: content}. None is a 100x40 JPEG; a dict or a list is JSON."""
    plain = _jpeg()

    def write(files):
        root = tmp_path_factory.mktemp("source")
        for name, content in files.items():
            if isinstance(content, dict | list):
                content = json.dumps(content)
            content = plain if content is None else content
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return root

    return write


@pytest.fixture(scope="session")
def opener():
    """What a `DatasetWriter` opens the files of a folder with."""

    def into(folder):
        @contextmanager
        def open_file(name):
            with atomic(folder / name) as scratch, scratch.open("wb") as file:
                yield file

        return open_file

    return into


@pytest.fixture(scope="session")
def coco():
    """A COCO document from {file_name: [box, or the fields of an annotation]}."""

    def document(labels, size=(100, 40), categories=((1, "nest"),)):
        images, annotations = [], []
        for image_id, (name, objects) in enumerate(labels.items(), 1):
            images.append({"id": image_id, "file_name": name, "width": size[0], "height": size[1]})
            for each in objects:
                fields = each if isinstance(each, dict) else {"bbox": each}
                annotations.append({"id": len(annotations) + 1, "image_id": image_id, "category_id": 1, **fields})
        return {
            "images": images,
            "annotations": annotations,
            "categories": [{"id": i, "name": n} for i, n in categories],
        }

    return document


@pytest.fixture(scope="session")
def boxes():
    """A dataset as {source: [(class name, box)]}."""
    return lambda dataset: {
        record.source: [(dataset.class_names[each.category_id], each.bbox) for each in record.annotations]
        for record in dataset.images
    }
