"""The kinds of training: detection, distillation, enhancement and CycleGAN. `configs` has their settings."""
