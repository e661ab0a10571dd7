"""Hills, fields and tracks, as functions of position. `site` is a number that picks the countryside."""

import math

import numpy as np

from .mesh import GROUND, Array, Mesh, sheet
from .noise import chance, fractal, kernel, mix, noise2, ramp
from .raster import View

# Two linear albedos that each crop varies between, then how strongly its rows show.
CROPS = np.array(
    [
        [0.075, 0.125, 0.028, 0.170, 0.185, 0.055, 0.00],  # pasture
        [0.090, 0.130, 0.035, 0.230, 0.205, 0.085, 0.00],  # rough meadow
        [0.055, 0.115, 0.028, 0.115, 0.170, 0.040, 0.16],  # young corn
        [0.250, 0.200, 0.080, 0.340, 0.275, 0.125, 0.10],  # ripe wheat
        [0.115, 0.083, 0.050, 0.200, 0.150, 0.095, 0.25],  # ploughed
        [0.130, 0.175, 0.045, 0.230, 0.240, 0.075, 0.12],  # mown hay
        [0.170, 0.165, 0.070, 0.300, 0.255, 0.140, 0.18],  # stubble
        [0.060, 0.110, 0.035, 0.120, 0.155, 0.050, 0.00],  # clover
    ]
)
FIELD_M = (68.0, 105.0)


@kernel
def elevation(x: float, y: float, site: float) -> float:
    """Height of the ground: gentle about the origin, and rising to hills some kilometres away."""
    away = math.hypot(x, y)
    rolling = 34 * fractal(x / 420 + site, y / 420, 3, 0.38) * (0.12 + 0.88 * ramp(20.0, 600.0, away))
    hills = 0.55 + fractal(x / 2600, y / 2600 + site, 6, 0.47)
    return rolling + 360 * max(hills, -0.1) * ramp(500.0, 7500.0, away)


@kernel
def field(x: float, y: float, site: float) -> tuple[float, float, float]:
    """The field at a point: its own random number, metres to its edge, and metres across its rows."""
    bend = 22 * noise2(x / 230 + site, y / 230), 22 * noise2(x / 230, y / 230 - site)
    u = x * math.cos(site) + y * math.sin(site) + bend[0] + 7 * site
    v = y * math.cos(site) - x * math.sin(site) + bend[1]
    strip = math.floor(u / FIELD_M[0])
    length = FIELD_M[1] * (0.7 + chance(strip, 3))
    v += 300 * chance(strip, 5)
    plot = math.floor(v / length)
    a, b = u - strip * FIELD_M[0], v - plot * length
    return chance(strip, plot + 9), min(a, FIELD_M[0] - a, b, length - b), a if chance(plot, strip) < 0.6 else b


@kernel
def woodland(x: float, y: float, site: float) -> float:
    """1 inside a wood, 0 in the open."""
    return ramp(0.36, 0.44, fractal(x / 210 - site, y / 210, 3, 0.5) + 0.3 * ramp(900.0, 4000.0, math.hypot(x, y)))


@kernel
def to_track(x: float, y: float, site: float) -> float:
    """Metres to the middle of the farm track that winds along the power line."""
    return abs(x - 13 * math.sin(y / 47 + site) - 24 * math.sin(y / 170 + 2 * site) - 6)


@kernel
def ground_colour(x: float, y: float, site: float, pixel_m: float) -> tuple[float, float, float]:
    """Linear albedo. Detail finer than `pixel_m` fades out, so that it does not alias."""
    which, edge, across = field(x, y, site)
    crop = int(which * len(CROPS))
    patches = fractal(x / 19 + site, y / 19, 4, 0.62)
    tufts = fractal(x / 1.1, y / 1.1, 5, 0.95) * ramp(2.5, 0.1, pixel_m) if pixel_m < 2.5 else 0.0
    rows, track = CROPS[crop, 6], to_track(x, y, site) + 0.16 * tufts
    light = (0.85 + 0.3 * (which * 97 % 1)) * (1 + tufts * (0.1 if rows else 0.19))
    if rows:
        light *= 1 + rows * math.sin(across * 6.5 + 0.7 * tufts) * ramp(0.6, 0.15, pixel_m)
        light *= 1 + 0.11 * noise2(across / 1.7, which * 400) * ramp(4.0, 1.0, pixel_m)
        tramline = abs(abs(across % 14 - 7) - 0.9)
        light *= 1 - 0.33 * ramp(0.36, 0.14, tramline) * ramp(2.0, 0.4, pixel_m)
    dry = ramp(-1.1, 1.1, patches + 0.3 * tufts)
    verge = ramp(3.2, 2.0, min(edge, track - 1.2, math.hypot(x, y) - 4) + 0.5 * tufts + 0.6 * patches)
    rut = ramp(0.62, 0.28, abs(track - 0.8) - 0.18 * patches) * 0.9
    wood = woodland(x, y, site)

    def channel(c: int, dirt: float, floor: float) -> float:
        sown = mix(CROPS[crop, c], CROPS[crop, c + 3], dry) * light
        wild = mix(CROPS[7, c], CROPS[1, c + 3], dry) * (0.85 + 0.27 * tufts)
        return mix(mix(mix(sown, wild, verge), floor * (1 + 0.4 * patches), wood), dirt * (1 + 0.1 * tufts), rut)

    return channel(0, 0.37, 0.026), channel(1, 0.31, 0.046), channel(2, 0.21, 0.017)


@kernel
def survey(x: Array, y: Array, site: float) -> Array:
    """Rows of elevation, woodland, hedgerow (both 0..1) and metres to the track, for N points."""
    out = np.empty((4, len(x)))
    for n in range(len(x)):
        hedged = field(x[n], y[n], site)[1] < 1.6 and noise2(x[n] / 55 + site, y[n] / 55) > -0.25
        out[0, n], out[1, n] = elevation(x[n], y[n], site), woodland(x[n], y[n], site)
        out[2, n], out[3, n] = hedged, to_track(x[n], y[n], site)
    return out


def terrain(view: View, site: float) -> Mesh:
    """The ground as a fan about the camera, so that its triangles are about one size in the image."""
    spread = 180 if view.pitch_deg < -35 else 55
    azimuth = np.radians(view.azimuth_deg + np.linspace(-spread, spread, 420))[:, None]
    radius = np.geomspace(3, 14_000, 330) - 3
    x, y = view.eye[0] + radius * np.sin(azimuth), view.eye[1] + radius * np.cos(azimuth)
    z = survey(x.ravel(), y.ravel(), site)[0].reshape(x.shape)
    return sheet(np.stack([x, y, z], axis=-1), 0.0).labelled(GROUND)
