"""Until depth has moved."""

from advsynth.datasets.images import turn_upright as turn_upright
