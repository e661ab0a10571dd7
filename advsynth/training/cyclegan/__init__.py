"""Training a CycleGAN between clear and adverse images."""
