format_version: 1
name: storm
conditions:
  storm:
    effects:
    - effect: Haze
      visibility_m:
        log_uniform: [40, 50]
    - effect: Rain
      rate_mm_h:
        uniform: [35, 40]
    - effect: Snow
      rate_mm_h:
        choice: [0.5, 1]
