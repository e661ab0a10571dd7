format_version: 1
description: Haze and fog, from 600 m of visibility down to 75 m.
conditions:
  haze:
    effects:
      - effect: Haze
        visibility_m: {log_uniform: [75, 600]}
        patchiness: {uniform: [0.1, 0.4]}
