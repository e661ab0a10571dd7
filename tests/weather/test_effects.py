import json

import numpy as np
import pytest

from advsynth import Haze, InputError, LensDrops, Night, Overcast, Rain, Snow, SnowCover, WetGround, full_look
from advsynth.weather import EFFECTS, check_chain, effect_from_record


@pytest.mark.parametrize(
    "effect", [*(kind() for kind in EFFECTS.values()), Haze(beta=0), Haze(airlight=[0.8, 0.7, 0.5])]
)
def test_an_effect_survives_json(effect):
    assert effect_from_record(json.loads(json.dumps(effect.to_record(), allow_nan=False))) == effect


def test_haze_records_both_beta_and_visibility():
    assert Haze(visibility_m=150).beta == pytest.approx(0.02, rel=0.01)
    assert Haze(beta=0.02).visibility_m == pytest.approx(150, rel=0.01)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Haze(beta=-1), "Haze beta must be between 0 and 30, not -1"),
        (lambda: Haze(beta=0.045, visibility_m=150), "not both"),
        (lambda: Haze(airlight=204), "between 0 and 1, not 204"),
        (lambda: Haze(airlight=(0.5, 0.5)), "red, green and blue"),
        (lambda: Rain(rate_mm_h=float("nan")), "not nan"),
        (lambda: Snow(rate_mm_h="2"), "must be a number"),
        (lambda: effect_from_record({"effect": "haze"}), "did you mean 'Haze'"),
        (lambda: effect_from_record({"effect": "Haze", "visibility": 5}), "did you mean 'visibility_m'"),
        (lambda: check_chain("haze"), "expected an effect"),
        (lambda: check_chain([Night(), Night()]), "only one Night"),
        (lambda: check_chain([Haze(patchiness=0.5), Haze(layer_height_m=5)]), "only one Haze"),
    ],
)
def test_bad_values_are_quoted(build, message):
    with pytest.raises(InputError, match=message):
        build()


@pytest.mark.parametrize(
    ("effect", "kinds"),
    [
        (Haze(beta=0), [Haze]),
        (Rain(0), [Rain]),
        (Haze(), [Overcast, Haze]),
        (Rain(), [Overcast, WetGround, Haze, Rain]),
        (Rain(80), [Overcast, WetGround, Haze, LensDrops, Rain]),
        (Snow(), [Overcast, SnowCover, Snow]),
    ],
)
def test_the_full_look(effect, kinds):
    assert [type(each) for each in full_look(effect)] == kinds
    assert full_look(full_look(effect)) == full_look(effect)


def test_the_full_look_grows_with_the_weather_and_keeps_what_was_given():
    assert full_look(Snow(0.2))[1].cover < full_look(Snow(4))[1].cover
    assert [each for each in full_look([Snow(), SnowCover(0)]) if isinstance(each, SnowCover)] == [SnowCover(0)]


def test_an_airlight_may_be_a_numpy_array():
    assert Haze(airlight=np.array(0.5)).airlight == 0.5
    assert Haze(airlight=np.array([0.5, 0.25, 1])).airlight == (0.5, 0.25, 1)
