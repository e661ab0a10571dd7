"""Draw the README's before-and-after picture from a sample: ``python samples/showcase.py``."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import advsynth
from advsynth.datasets import read_dataset, read_photo
from advsynth.depth import DepthProvider, DepthSettings

SAMPLES = Path(__file__).parent
WEATHERS = {
    "clear": [],
    "haze, 150 m": advsynth.Haze(visibility_m=150, patchiness=0.25),
    "rain, 50 mm/h": advsynth.Rain(rate_mm_h=50),
    "snow, 2 mm/h": advsynth.Snow(rate_mm_h=2),
}


def main() -> None:
    dataset = read_dataset(SAMPLES)
    record = dataset.images[1]
    photo = read_photo(record)
    depth, camera = DepthProvider(dataset, DepthSettings()).get(record, photo)
    panels = []
    for title, weather in WEATHERS.items():
        out = advsynth.render(photo.pixels, advsynth.full_look(weather), depth, camera=camera, boxes=record.boxes)
        panel = Image.fromarray(out.image)
        pen = ImageDraw.Draw(panel)
        for x, y, width, height in record.boxes:
            pen.rectangle((x, y, x + width, y + height), outline="#19e36b", width=2)
        pen.text((14, 436), title, font=ImageFont.load_default(28), fill="white", stroke_width=2, stroke_fill="#222")
        panels.append(np.asarray(panel))
    Image.fromarray(np.hstack(panels)).resize((1920, 360)).save(SAMPLES.parent / "docs/before-after.jpg", quality=88)


if __name__ == "__main__":
    main()
