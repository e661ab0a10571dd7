format_version: 1
description: Haze and motion-kernel rain as in the PCW-UDM paper, with clear pairs for its teacher.
blend: srgb
clear_copies: true
splits: {train: 8, val: 1, test: 1}
conditions:
  haze:
    plain: true
    effects:
      - effect: Haze
        beta: {normal: [0.045, 0.02], min: 0.001}
        airlight: {normal: [0.8, 0.05]}
  # The paper gives no values for its vapour veil or its kernels: these are ours.
  rain:
    plain: true
    effects:
      - effect: Haze
        beta: {uniform: [0.005, 0.02]}
        airlight: {normal: [0.8, 0.05]}
      - effect: KernelRain
        density: {uniform: [0.001, 0.004]}
        length_px: {uniform: [15, 45]}
        width_px: {uniform: [1, 2]}
        angle_deg: {uniform: [-30, 30]}
        opacity: {uniform: [0.35, 0.6]}
