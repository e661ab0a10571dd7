format_version: 1
description: The PCW-UDM paper's mild, moderate and severe haze and rain (its figure 12), for testing.
blend: srgb
clear_copies: true
# With the same --seed, these are the splits of paper-pcw-udm.
splits: {train: 8, val: 1, test: 1}
# The paper varies the airlight and the scattering coefficient, and gives no values: these are ours. Its moderate
# scores are those of its main test set, so moderate is the middle of paper-pcw-udm. Mild and severe are one standard
# deviation to either side or, for the rain's veil, the ends of its range. The streaks do not change.
conditions:
  haze-mild:
    plain: true
    effects: [{effect: Haze, beta: 0.025, airlight: 0.75}]
  haze-moderate:
    plain: true
    effects: [{effect: Haze, beta: 0.045, airlight: 0.8}]
  haze-severe:
    plain: true
    effects: [{effect: Haze, beta: 0.065, airlight: 0.85}]
  rain-mild:
    plain: true
    effects:
      - {effect: Haze, beta: 0.005, airlight: 0.75}
      - &streaks
        effect: KernelRain
        density: {uniform: [0.001, 0.004]}
        length_px: {uniform: [15, 45]}
        width_px: {uniform: [1, 2]}
        angle_deg: {uniform: [-30, 30]}
        opacity: {uniform: [0.35, 0.6]}
  rain-moderate:
    plain: true
    effects: [{effect: Haze, beta: 0.0125, airlight: 0.8}, *streaks]
  rain-severe:
    plain: true
    effects: [{effect: Haze, beta: 0.02, airlight: 0.85}, *streaks]
