format_version: 1
description: Four hazy variants of each photograph as in the DCPDN paper, with the clear pair and the layers.
blend: srgb
variants: 4
clear_copies: true
layers: true
splits: {train: 7, val: 2, test: 1}
conditions:
  haze:
    plain: true
    effects:
      # The paper's range of beta only makes sense on depth scaled to 0..1.
      - effect: Haze
        beta: {uniform: [0.4, 1.6]}
        airlight: {uniform: [0.5, 1.0]}
        depth_scale: 1
