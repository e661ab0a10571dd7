"""One sample: load, draw, augment, render and measure."""
