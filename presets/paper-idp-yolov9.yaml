format_version: 1
description: Fog, 2 px raindrops and 5 px snowflakes as in the IDP-YOLOv9 paper, with clear pairs.
blend: srgb
clear_copies: true
conditions:
  # The paper gives 0.6 and 0.1 without names. We read airlight and beta, on depth scaled to 0..10.
  fog:
    plain: true
    effects: [{effect: Haze, beta: 0.1, airlight: 0.6, depth_scale: 10}]
  # It gives no densities, and no opacity for rain: these are ours.
  rain:
    plain: true
    effects: [{effect: KernelRain, density: 0.005, length_px: 0, width_px: 2, blur_px: 1, opacity: 0.8}]
  # We read its "transparency" as opacity.
  snow:
    plain: true
    effects: [{effect: FlatSnow, density: 0.002, size_px: 5, opacity: 0.8}]
