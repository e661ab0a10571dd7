"""How long a cached depth map takes to fetch, beside decoding its image, and how much disk it takes."""

import tempfile
import time
from pathlib import Path

import cv2
from harness import side_by_side, target

from advsynth.datasets import encode_image, read_dataset, read_photo
from advsynth.depth import DepthProvider, DepthSettings

SAMPLES = Path(__file__).parents[1] / "samples"
# Enough maps that they come from memory and not from the processor's cache.
IMAGES = 16


def measure(root: Path, size: tuple[int, int], source: str) -> float:
    """Print the timings for the samples at this size, and return the milliseconds of a hit."""
    (root / "set/depth").mkdir(parents=True)
    (root / "set/depth/depth.yaml").write_bytes((SAMPLES / "depth/depth.yaml").read_bytes())
    for path in sorted((SAMPLES / "images").iterdir())[:IMAGES]:
        (root / "set" / path.name).write_bytes(encode_image(cv2.resize(read_photo(path).pixels, size)))
        centimetres = cv2.imread(str(SAMPLES / f"depth/{path.stem}.png"), cv2.IMREAD_UNCHANGED)
        cv2.imwrite(str(root / f"set/depth/{path.stem}.png"), cv2.resize(centimetres, size))
    dataset = read_dataset(root / "set")
    provider = DepthProvider(dataset, DepthSettings(source, cache_dir=root / "cache"))
    pairs = [(record, read_photo(record)) for record in dataset.images]
    for pair in pairs:
        provider.get(*pair)
    jobs = {"hit": lambda n: provider.get(*pairs[n % IMAGES]), "decode": lambda n: read_photo(pairs[n % IMAGES][0])}
    ms = side_by_side(jobs, 100, time.process_time)
    megabytes = sum(path.stat().st_size for path in provider.cache.folder.glob("*/*")) / IMAGES / 1e6
    print(
        f"{size[0]}x{size[1]}, {provider.describe()['source']}: a hit {ms['hit']:.2f} ms, "
        f"reading the JPEG {ms['decode']:.2f} ms, {megabytes:.1f} MB an image"
    )
    return ms["hit"]


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as scratch:
        slowest = max(measure(Path(scratch) / source, (1280, 720), source) for source in ("geometry", "auto"))
    target("milliseconds for a cached 1280x720 map", slowest, at_most=1)
