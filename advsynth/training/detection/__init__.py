"""Training a detector: its settings, its data, its weather and its validation."""
