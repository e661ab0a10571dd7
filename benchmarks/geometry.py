"""Depth with no model: error against LiDAR beside a clamped plane, distances from sizes, visibility and time.

The constants were tuned on drive a; drive b is held out.
"""

import json
import time
from pathlib import Path

import cv2
import numpy as np
from harness import real_data, side_by_side, target
from numpy.typing import NDArray

import advsynth
from advsynth.depth.geometry import geometry_depth
from advsynth.depth.sizes import object_heights
from advsynth.scene import Camera

FOCAL_PX = {"a": 721.5, "b": 707.1}
CAMERA_HEIGHT_M = 1.65
# The usual cap on KITTI, whose LiDAR reads little farther.
CAP_M = 80.0
CLAMPS_M = range(5, 81)


def read(path: Path) -> NDArray:
    return cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)


def errors(frames: list[tuple[NDArray, NDArray]], farthest_m: float = CAP_M) -> NDArray:
    """AbsRel, and log-RMSE beyond 20 m, averaged over pairs of estimated inverse depth and measured metres."""
    scores = []
    for inverse, true in frames:
        ratio = 1 / np.maximum(inverse, 1 / farthest_m) / true
        scores.append([np.abs(ratio - 1).mean(), np.sqrt(np.mean(np.log(ratio[true > 20]) ** 2))])
    return np.mean(scores, axis=0)


def lidar(drive: str) -> None:
    folder = real_data() / "depth-real" / f"kitti-depth-{drive}"
    ours, plane = [], []
    for path in sorted((folder / "rgb").iterdir()):
        image, true = read(path), cv2.imread(str(folder / "depth" / path.name), cv2.IMREAD_UNCHANGED) / 256
        height, width = true.shape
        camera = Camera.from_focal_px(FOCAL_PX[drive], width, height, height_m=CAMERA_HEIGHT_M, pitch_deg=0)
        seen = np.nonzero(true)
        ours.append((geometry_depth(image, camera)[0].inverse[seen], true[seen]))
        plane.append(((seen[0] + 0.5 - height / 2) / FOCAL_PX[drive] / CAMERA_HEIGHT_M, true[seen]))
    planes = np.array([errors(plane, clamp) for clamp in CLAMPS_M])
    best, best_far = planes.argmin(axis=0)
    relative, far = errors(ours)
    print(f"drive {drive}, {len(ours)} frames: AbsRel, log-RMSE beyond 20 m")
    print(f"  geometry                                   {relative:.3f}  {far:.3f}")
    for index, aim in ((best, "AbsRel"), (best_far, "log-RMSE")):
        print(f"  plane clamped at {CLAMPS_M[index]} m, best for {aim:<10}", *(f"{e:.3f} " for e in planes[index]))
    target(f"drive {drive}, AbsRel over the best plane's", relative / planes[best, 0], at_most=1)
    target(f"drive {drive}, log-RMSE beyond 20 m over that plane's", far / planes[best, 1], at_most=1)


def object_distances() -> None:
    folder = real_data() / "depth-real" / "kitti-object"
    print("distances given only the focal length and the boxes:")
    for path in sorted((folder / "image_2").iterdir()):
        rows = [line.split() for line in (folder / "label_2" / f"{path.stem}.txt").read_text().splitlines()]
        rows = [row for row in rows if row[0] not in ("DontCare", "Misc")]
        focal_px = float((folder / "calib" / f"{path.stem}.txt").read_text().split("P2:")[1].split()[0])
        corners = np.array([row[4:8] for row in rows], float)
        boxes, image = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]), read(path)
        camera = Camera.from_focal_px(focal_px, image.shape[1], image.shape[0])
        depth, camera = geometry_depth(image, camera, boxes, object_heights([row[0] for row in rows]))
        for row, (left, top, right, bottom) in zip(rows, corners.astype(int), strict=True):
            metres = np.percentile(depth.metres[top:bottom, left:right], 25, method="lower")
            print(
                f"  {row[0]:<11}{metres:5.1f} m, measured {float(row[13]):5.1f} m ({metres / float(row[13]) - 1:+.0%})"
            )


def labelled(name: str, count: int | None = None) -> list[tuple[NDArray, list, NDArray]]:
    """Each image of a COCO folder, with its boxes and their heights."""
    coco = json.loads((real_data() / name / "annotations.json").read_bytes())
    names = {category["id"]: category["name"] for category in coco["categories"]}
    images = []
    for record in coco["images"][:count]:
        labels = [label for label in coco["annotations"] if label["image_id"] == record["id"]]
        heights = object_heights([names[label["category_id"]] for label in labels])
        image = read(real_data() / name / "images" / record["file_name"])
        images.append((image, [label["bbox"] for label in labels], heights))
    return images


def visibility() -> None:
    states = []
    for image, boxes, heights in labelled("powerline"):
        depth, camera = geometry_depth(image, Camera(), boxes, heights)
        states += advsynth.render(image, advsynth.Haze(beta=0.045), depth, camera=camera).measure(boxes)
    visible = sum(state.visible for state in states)
    target(
        f"% of insulators visible at beta 0.045 ({visible} of {len(states)})", 100 * visible / len(states), at_least=90
    )


def speed(name: str) -> None:
    images = labelled(name, 41)

    def estimate(number: int, quick: bool) -> None:
        image, boxes, heights = images[number]
        geometry_depth(image, Camera(), boxes, heights, quick=quick)

    for quick, most_ms in ((False, 60), (True, 3)):
        taken = side_by_side({name: lambda number, quick=quick: estimate(number, quick)}, 40, time.process_time)
        target(f"{name}, {'quick, ' * quick}ms an image", taken[name], at_most=most_ms)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    for drive in FOCAL_PX:
        lidar(drive)
    object_distances()
    visibility()
    speed("clear-road")
    speed("powerline")
