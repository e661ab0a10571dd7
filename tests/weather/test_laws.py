import numpy as np
import pytest

from advsynth.weather import laws

DIAMETERS_MM = np.linspace(0, laws.LARGEST_DROP_MM, 6001)


def test_beta_of_0045_is_67_metres():
    assert laws.visibility_from_beta(0.045) == pytest.approx(66.6, abs=0.1)


@pytest.mark.parametrize("rate", [5, 25, 50, 100])
def test_the_rain_fit_agrees_with_the_integral_of_the_drop_sizes(rate):
    # A drop much larger than the wavelength removes twice the light that its disc covers.
    cross_section_m2 = 2 * np.pi * (DIAMETERS_MM * 1e-3 / 2) ** 2
    integral = np.trapezoid(cross_section_m2 * laws.drop_density(DIAMETERS_MM, rate), DIAMETERS_MM)
    assert laws.rain_beta(rate) == pytest.approx(integral, rel=0.1)


@pytest.mark.parametrize("rate", [5, 25, 100])
def test_the_drops_carry_about_the_rain_rate(rate):
    flux = np.pi / 6 * DIAMETERS_MM**3 * laws.drop_density(DIAMETERS_MM, rate) * laws.drop_speed_m_s(DIAMETERS_MM)
    assert np.trapezoid(flux, DIAMETERS_MM) * 3.6e-3 == pytest.approx(rate, rel=0.2)


@pytest.mark.parametrize(("rate", "visibility_m"), [(0.5, 1340), (1, 780), (2.5, 380), (5, 220)])
def test_visibility_in_snow(rate, visibility_m):
    assert laws.visibility_from_beta(laws.snow_beta(rate)) == pytest.approx(visibility_m, rel=0.02)
