"""Draw the sample dataset: ``python samples/draw.py [FOLDER]``. The same seeds give the same scenes."""

import argparse
import json
from pathlib import Path
from typing import Any

import cv2
from PIL import Image
from scenery.develop import SKY_CM, develop, outline
from scenery.objects import KINDS
from scenery.raster import HEIGHT, WIDTH
from scenery.scenes import Shot, take

# Rounded depth takes few values, which pack best unfiltered.
PNG_OPTIONS = [cv2.IMWRITE_PNG_COMPRESSION, 9, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE]
SHOTS = [
    # seed, bearing_deg, range_m, height_m, pitch_deg, fov_deg, objects
    Shot(1, 22, 21, 22, -7, 60, "nest kite balloon rubbish"),
    Shot(2, -26, 18, 21, -6, 62, "nest nest kite balloon rubbish"),
    Shot(3, 16, 27, 17, -2, 56, "nest balloon rubbish kite"),
    Shot(4, -34, 17, 25, -14, 65, "nest rubbish kite balloon balloon"),
    Shot(5, 38, 20, 20, -5, 60, "nest kite kite rubbish"),
    Shot(6, -18, 24, 23, -9, 52, "nest nest balloon rubbish kite"),
    Shot(7, 30, 9, 35, -56, 65, "nest kite balloon rubbish"),
    Shot(8, 28, 15, 21, -8, 68, "nest nest balloon rubbish"),
    Shot(9, -22, 30, 16, 0, 54, "kite balloon rubbish"),
    Shot(10, 52, 19, 24, -12, 62, "nest kite balloon rubbish rubbish"),
    Shot(11, -42, 14, 33, -42, 58, "nest nest kite balloon rubbish"),
    Shot(12, -14, 20, 19, -3, 64, "nest kite balloon"),
    Shot(13, 20, 23, 27, -16, 58, "nest nest kite rubbish balloon"),
    Shot(14, -30, 22, 18, -4, 58, "nest kite kite balloon rubbish"),
    Shot(15, 24, 9, 35, -63, 66, "nest kite balloon rubbish"),
    Shot(16, 33, 25, 22, -8, 50, "nest kite balloon balloon rubbish"),
]


def draw(folder: Path) -> None:
    """Write the images, their depth and their labels."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    (folder / "depth").mkdir(exist_ok=True)
    category_ids = {kind: number for number, kind in enumerate(KINDS, 1)}
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, shot in enumerate(SHOTS, 1):
        name = f"line-{image_id:02}"
        samples = take(shot)
        pixels, depth_cm = develop(samples)
        Image.fromarray(pixels).save(folder / "images" / f"{name}.jpg", quality=84, subsampling=0, optimize=True)
        png = cv2.imencode(".png", depth_cm, PNG_OPTIONS)[1]
        (folder / "depth" / f"{name}.png").write_bytes(png.tobytes())
        camera = {"fov_deg": shot.fov_deg, "height_m": shot.height_m, "pitch_deg": shot.pitch_deg}
        size = {"width": WIDTH, "height": HEIGHT}
        images.append({"id": image_id, "file_name": f"{name}.jpg", **size, "license": 1, "camera": camera})
        for label, kind in enumerate(shot.objects.split(), 1):
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": category_ids[kind]}
            annotations.append({**ids, "iscrowd": 0, **outline(samples, label)})
        print(name)

    coco = {
        "info": {"description": "advsynth samples: computer-drawn power lines with foreign objects", "version": "1"},
        "licenses": [{"id": 1, "name": "Apache-2.0", "url": "https://www.apache.org/licenses/LICENSE-2.0"}],
        "categories": [{"id": i, "name": kind, "supercategory": "foreign object"} for kind, i in category_ids.items()],
        "images": images,
        "annotations": annotations,
    }
    (folder / "annotations.json").write_text(json.dumps(coco) + "\n", encoding="utf-8")
    (folder / "depth" / "depth.yaml").write_text(f"format_version: 1\nunit: cm\nsky: {SKY_CM}\n", encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Draw the sample dataset.")
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent)
    draw(parser.parse_args().folder)
