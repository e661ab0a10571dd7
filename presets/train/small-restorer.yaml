format_version: 1
description: A small U-Net that removes streaks and flakes, for a CPU. Give it clear images.
task: enhancement
model: {name: restorer, width: 24, blocks: 1}
# These marks are measured in pixels, so the network learns and works at the images' own size.
data: {size: native, crop: 96, zoom: [1, 1]}
weather:
  recipe:
    blend: srgb
    conditions:
      rain:
        plain: true
        effects:
          - effect: KernelRain
            density: {uniform: [0.001, 0.004]}
            length_px: {uniform: [15, 45]}
            width_px: {uniform: [1, 2]}
            angle_deg: {uniform: [-30, 30]}
            opacity: {uniform: [0.35, 0.6]}
      snow:
        plain: true
        effects: [{effect: FlatSnow, density: 0.002, size_px: 5, opacity: 0.8}]
batch_size: 8
optimizer: {lr: 2.0e-3, clip_norm: 0.1}
schedule: {steps: 1000, warmup_steps: 50}
validations: 1
