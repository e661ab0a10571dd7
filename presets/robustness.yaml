format_version: 1
description: Every image clear, and in haze, rain and snow at three fixed severities.
conditions:
  clear: {}
  haze-light:
    effects: [{effect: Haze, visibility_m: 600, patchiness: 0.2}]
  haze-moderate:
    effects: [{effect: Haze, visibility_m: 150, patchiness: 0.2}]
  haze-heavy:
    effects: [{effect: Haze, visibility_m: 60, patchiness: 0.2}]
  rain-light:
    effects: [{effect: Rain, rate_mm_h: 5, wind_m_s: {uniform: [-2, 2]}}]
  rain-moderate:
    effects: [{effect: Rain, rate_mm_h: 25, wind_m_s: {uniform: [-2, 2]}}]
  rain-heavy:
    effects: [{effect: Rain, rate_mm_h: 100, wind_m_s: {uniform: [-2, 2]}}]
  snow-light:
    effects: [{effect: Snow, rate_mm_h: 0.5, wind_m_s: {uniform: [-1, 1]}}]
  snow-moderate:
    effects: [{effect: Snow, rate_mm_h: 2, wind_m_s: {uniform: [-1, 1]}}]
  snow-heavy:
    effects: [{effect: Snow, rate_mm_h: 5, wind_m_s: {uniform: [-1, 1]}}]
