import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from advsynth import Camera, Depth, Haze, InputError, Rain, Snow, full_look, render
from advsynth.scene import linear_to_srgb, srgb_to_linear
from advsynth.weather import EFFECTS

TELEPHOTO = Camera(fov_deg=0.5)
seeded = settings(derandomize=True, deadline=None, max_examples=40)


def wall(metres, shape=(16, 16)):
    return Depth.from_metres(np.full(shape, metres))


@seeded
@given(
    st.integers(1, 40), st.integers(1, 700), st.floats(0.001, 0.5), st.floats(0, 1), st.sampled_from(["linear", "srgb"])
)
def test_haze_is_the_scattering_law_along_the_ray(height, width, beta, airlight, blend):
    rng = np.random.default_rng(width)
    image, z = rng.integers(256, size=(height, width, 3), dtype=np.uint8), rng.uniform(1, 200, (height, width))
    fx, fy, cx, cy = Camera().intrinsics(width, height)
    u, v = np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5)
    t = np.exp(-beta * z * np.sqrt(1 + ((u - cx) / fx) ** 2 + ((v - cy) / fy) ** 2))[..., None]
    decode, encode = (srgb_to_linear, linear_to_srgb) if blend == "linear" else (np.asarray, np.asarray)
    expected = encode(decode(image / 255) * t + decode(airlight) * (1 - t))

    haze, depth = Haze(beta=beta, airlight=airlight), Depth.from_metres(z)
    out = render(image, haze, depth, blend=blend)
    assert np.abs(out.image - expected * 255).max() <= 0.51
    assert np.abs(out.transmission - t[..., 0]).max() < 1e-5
    floats = render(image / 255, haze, depth, blend=blend).image
    assert floats.dtype == np.float64
    assert np.abs(floats - expected).max() < 1e-4


def test_five_percent_of_the_contrast_is_left_at_the_visibility_distance():
    out = render(np.zeros((16, 16, 3)), Haze(visibility_m=120, airlight=0.8), wall(120), camera=TELEPHOTO)
    assert 1 - srgb_to_linear(out.image) / srgb_to_linear(0.8) == pytest.approx(0.05, abs=2e-4)


@pytest.mark.parametrize("effect", [Haze(beta=1e-4), Haze(patchiness=1), Rain(1, gain=0), Snow(0.1, gain=0)])
def test_the_sky_goes_to_a_grey_daylight_airlight(street, effect):
    out = street.render(effect)
    assert len(set(out.airlight)) == 1
    assert 162 <= round(out.airlight[0] * 255) <= 220
    assert np.abs(out.image[street.sky] - out.airlight[0] * 255).max() <= 0.51


def test_no_weather_is_the_identity(street):
    for effects in ([], full_look(Haze(beta=0)), full_look(Rain(0)), full_look(Snow(0))):
        out = street.render(effects)
        assert np.array_equal(out.image, street.image)
        assert not np.shares_memory(out.image, street.image)
        assert (out.transmission.min(), out.particles.max(), out.airlight) == (1, 0, None)


def test_every_grey_level_survives_the_thinnest_haze():
    image = np.arange(256, dtype=np.uint8).reshape(16, 16, 1).repeat(3, axis=2)
    assert np.array_equal(render(image, Haze(beta=1e-9), wall(1)).image, image)


@seeded
@given(
    st.floats(0.002, 0.3), st.floats(0, 1), st.none() | st.floats(0.5, 200), st.floats(-90, 60), st.integers(0, 2**53)
)
def test_farther_is_never_clearer(beta, patchiness, layer_m, pitch, seed):
    haze, camera = Haze(beta=beta, patchiness=patchiness, layer_height_m=layer_m), Camera(height_m=10, pitch_deg=pitch)
    image = np.zeros((16, 16, 3), dtype=np.uint8)
    steps = [render(image, haze, wall(z), camera=camera, seed=seed).transmission for z in (1, 8, 30, 90, 500, np.inf)]
    assert np.diff(steps, axis=0).max() <= 1e-5


def test_height_fog_is_the_integral_of_its_density():
    camera, haze = Camera(fov_deg=0.5, height_m=5, pitch_deg=20), Haze(beta=0.05, layer_height_m=10)
    along_m = np.linspace(0, 80, 4001)
    expected = np.trapezoid(0.05 * np.exp(-(5 + along_m * np.sin(np.radians(20))) / 10), along_m)
    got = render(np.zeros((15, 15, 3)), haze, wall(80, (15, 15)), camera=camera).transmission[7, 7]
    assert -np.log(got) == pytest.approx(expected, rel=0.005)


def test_patchy_fog_is_uneven_but_as_dense_on_average():
    image, haze = np.zeros((16, 16, 3), dtype=np.uint8), Haze(beta=0.02, patchiness=0.8)
    depths = np.array([-np.log(render(image, haze, wall(60), seed=seed).transmission) for seed in range(100)])
    even = -np.log(render(image, Haze(beta=0.02), wall(60)).transmission)
    assert (depths / even).mean() == pytest.approx(1, abs=0.04)
    assert (depths / even).std(axis=(1, 2)).mean() > 0.08


def test_extinctions_add(street):
    both = street.render([Haze(beta=0.01), Haze(beta=0.02), Rain()]).transmission
    assert both == pytest.approx(street.render(Haze(beta=0.03 + Rain().beta)).transmission, abs=1e-5)


def test_a_depth_scale_ignores_the_metres(street):
    haze = Haze(beta=1.2, depth_scale=1)
    near, far = (render(street.image, haze, Depth(street.depth.inverse * k)).transmission for k in (1, 0.1))
    assert near == pytest.approx(far, abs=1e-4)
    assert near[street.sky] == pytest.approx(np.exp(-1.2), abs=1e-4)


def test_smooth_depth_leaves_no_bands_even_from_half_floats():
    inverse = np.tile(1 / np.linspace(5, 300, 2000), (8, 1)).astype(np.float16)
    row = render(np.full((8, 2000, 3), 60, np.uint8), Haze(), Depth(inverse), camera=TELEPHOTO).image[4, :, 0]
    assert set(np.diff(row.astype(int))) == {0, 1}


def test_a_thin_pole_against_the_sky_has_no_halo():
    image, z = np.full((64, 64, 3), 200, np.uint8), np.full((64, 64), np.inf)
    image[:, 30], z[:, 30] = 30, 10
    out = render(image, full_look(Haze()), Depth.from_metres(z))
    assert np.abs(out.image - out.airlight_map * 255)[:, np.arange(64) != 30].max() < 1
    assert out.image[:, 30].max() < 135


@seeded
@given(
    st.integers(1, 50),
    st.integers(1, 50),
    st.sets(st.sampled_from(sorted(EFFECTS))),
    st.floats(-90, 90),
    st.integers(0, 9),
)
def test_any_chain_at_any_size_is_finite_repeatable_and_leaves_its_input(height, width, names, pitch, seed):
    rng = np.random.default_rng(seed)
    image = rng.random((height, width, 3), dtype=np.float32).round(seed % 3)
    inverse = rng.random((height, width), dtype=np.float32).round(seed % 2)
    kept = image.copy(), inverse.copy()
    effects = [EFFECTS[name]() for name in sorted(names)]
    options = {"camera": Camera(pitch_deg=pitch), "seed": seed, "boxes": [[0, 0, width / 2, height], [-5, 0, 0, 0]]}
    out = render(image, effects, Depth(inverse), **options)
    assert 0 <= out.image.min() <= out.image.max() <= 1
    assert np.array_equal(out.image, render(image, effects, Depth(inverse), **options).image)
    assert all(0 <= state.contrast <= 1 and 0 <= state.occlusion <= 1 for state in out.measure(options["boxes"]))
    assert np.array_equal(image, kept[0])
    assert np.array_equal(inverse, kept[1])


def test_views_and_smaller_depth_maps_are_accepted(street):
    expected = street.render(Haze()).image.astype(int)
    mirrored = render(
        street.image[:, ::-1], Haze(airlight=street.render(Haze()).airlight), Depth(street.depth.inverse[:, ::-1])
    )
    assert np.abs(mirrored.image[:, ::-1] - expected).max() <= 1
    halved = Depth(street.depth.inverse.reshape(64, 2, 96, 2).mean(axis=(1, 3)))
    assert np.abs(render(street.image, Haze(), halved).image - expected).mean() < 1


@pytest.mark.parametrize(
    ("image", "depth", "options", "message"),
    [
        (np.zeros((16, 16)), wall(5), {}, "H x W x 3"),
        (np.zeros((16, 16, 3), np.uint16), wall(5), {}, "not uint16"),
        (np.full((16, 16, 3), 255.0), wall(5), {}, "spans 255..255"),
        (np.full((16, 16, 3), np.nan), wall(5), {}, "spans nan"),
        (np.zeros((16, 16, 3)), np.ones((16, 16)), {}, "Depth.from_metres"),
        (np.zeros((30, 40, 3)), wall(5, (40, 30)), {}, "30x40, which is not the shape"),
        (np.zeros((16, 16, 3)), wall(5), {"seed": -1}, "seed"),
        (np.zeros((16, 16, 3)), wall(5), {"boxes": [[1, 2, 3]]}, "N x 4"),
        (np.zeros((16, 16, 3)), wall(5), {"blend": "gamma"}, "blend"),
    ],
)
def test_bad_arguments_are_named(image, depth, options, message):
    with pytest.raises(InputError, match=message):
        render(image, full_look(Snow()), depth, **options)


@pytest.mark.parametrize("name", EFFECTS)
def test_every_built_in_effect_changes_the_image(street, name):
    assert not np.array_equal(street.render(EFFECTS[name]()).image, street.image)


def test_a_camera_given_as_a_mapping_is_refused(street):
    with pytest.raises(InputError, match=r"advsynth\.Camera"):
        street.render(Haze(), camera={"pitch_deg": -20})
