import cv2
import numpy as np
import pytest

from advsynth import Camera, Depth


class Street:
    """A textured road under a blue sky, with a wall, a red box standing on the road, and its true depth."""

    def __init__(self, width=192, height=128):
        self.camera = Camera(height_m=1.5, pitch_deg=0)
        _, fy, _, cy = self.camera.intrinsics(width, height)
        u, v = np.meshgrid((np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height)
        inverse = np.maximum(v * height - cy, 0) / (fy * 1.5)
        self.sky = v < 0.5
        colour = np.where(self.sky[..., None], [110, 160, 235], [105, 105, 105])
        self.wall = (u < 0.2) & (v > 0.2) & (inverse < 1 / 20)
        self.thing = (abs(u - 0.625) < 0.0625) & (v > 0.5) & (v < 0.75)
        inverse[self.wall], colour[self.wall] = 1 / 20, (150, 120, 90)
        inverse[self.thing], colour[self.thing] = height / 4 / (fy * 1.5), (220, 30, 25)
        self.sky &= ~self.wall
        self.road = ~(self.sky | self.wall | self.thing)
        grain = cv2.resize(np.random.default_rng(0).normal(0, 7, (32, 48)), (width, height)) * ~self.sky
        self.image = (colour + grain[..., None]).clip(0, 255).astype(np.uint8)
        self.depth = Depth.from_inverse(inverse)
        self.boxes = np.array([[0.5625 * width, 0.5 * height, 0.125 * width, 0.25 * height]])

    def render(self, effects, **options):
        import advsynth

        return advsynth.render(
            self.image, effects, self.depth, **{"camera": self.camera, "boxes": self.boxes} | options
        )


@pytest.fixture(scope="session")
def street():
    return Street()


@pytest.fixture(scope="session")
def street_of_size():
    return Street
