format_version: 1
description: Blown dust and sand, as a patchy haze with an ochre airlight.
conditions:
  dust:
    effects:
      - effect: Haze
        visibility_m: {log_uniform: [80, 500]}
        airlight: {uniform: [[0.74, 0.58, 0.38], [0.82, 0.73, 0.57]]}
        patchiness: {uniform: [0.3, 0.7]}
