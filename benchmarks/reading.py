"""Reading: an image beside OpenCV's bare decoder, and a source the size of COCO's."""

import json
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from harness import side_by_side, target

from advsynth.datasets import encode_image, read_dataset, read_photo
from advsynth.datasets.names import output_names
from advsynth.datasets.privacy import strip_private

IMAGES, ANNOTATIONS = 120_000, 860_000


def one_image(folder: Path) -> None:
    noise = np.random.default_rng(0).integers(0, 256, (160, 160, 3), dtype=np.uint8)
    for width, height in ((640, 640), (1920, 1080)):
        path = folder / "a.jpg"
        path.write_bytes(encode_image(cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC), quality=90))
        jobs = {
            "read_photo": lambda _, path=path: read_photo(path),
            "OpenCV": lambda _, path=path: cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR),
        }
        ms = side_by_side(jobs, 100, time.process_time)
        print(f"{width}x{height}:", ", ".join(f"{name} {taken:.2f} ms" for name, taken in ms.items()))
        target("read_photo over cv2.imdecode", ms["read_photo"] / ms["OpenCV"], at_most=1.2)


def write_source(root: Path) -> None:
    """As many images, annotations and polygon corners as COCO's train2017. The images are links to a few files."""
    (root / "train2017").mkdir()
    (root / "annotations").mkdir()
    data = encode_image(np.zeros((480, 640, 3), np.uint8))
    names = [f"{number:012}.jpg" for number in range(IMAGES)]
    for number, name in enumerate(names):
        path = root / "train2017" / name
        path.hardlink_to(path.with_name(names[number - 1])) if number % 1000 else path.write_bytes(data)
    images = [
        {"id": number, "file_name": name, "width": 640, "height": 480, "coco_url": f"http://example.org/{name}"}
        for number, name in enumerate(names)
    ]
    polygon = np.random.default_rng(0).uniform(10, 400, 54).round(2).tolist()
    label = json.dumps({"bbox": [10.5, 10.5, 390.25, 390.25], "area": 9.5, "iscrowd": 0, "segmentation": [polygon]})
    with (root / "annotations/instances_train2017.json").open("w") as file:
        file.write(json.dumps({"images": images, "categories": [{"id": 1, "name": "car"}]})[:-1] + ',"annotations":[')
        for number in range(ANNOTATIONS):
            file.write(f'{"," * bool(number)}{{"id":{number},"image_id":{number % IMAGES},"category_id":1,{label[1:]}')
        file.write("]}")


def large_source(root: Path) -> None:
    start = time.process_time()
    dataset = read_dataset(root)
    read_s = time.process_time() - start
    strip_private(dataset)
    output_names(dataset)
    count = sum(len(record.annotations) for record in dataset.images)
    print(f"{len(dataset.images):,} images, {count:,} annotations")
    target("CPU seconds to read", read_s, at_most=30)
    target("CPU seconds to read, strip and name", time.process_time() - start, at_most=45)
    target("peak GB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, at_most=5)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as scratch:
        one_image(Path(scratch))
        (Path(scratch) / "a.jpg").unlink()
        write_source(Path(scratch))
        # In a process of its own, so that the peak is the reader's.
        reader = multiprocessing.get_context("spawn").Process(target=large_source, args=(Path(scratch),))
        reader.start()
        reader.join()
