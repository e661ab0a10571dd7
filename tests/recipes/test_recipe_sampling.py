from collections import Counter

import numpy as np
import pytest
from scipy import stats

from advsynth import Haze, InputError, Rain, full_look
from advsynth.recipes import draw, load_recipe, sample_seed

SEEDS = [sample_seed(0, f"{n}.jpg", "haze", 0) for n in range(2000)]


def drawn(key, value):
    recipe = load_recipe({"conditions": {"a": {"plain": True, "effects": [{"effect": "Haze", key: value}]}}})
    return [getattr(draw(recipe, seed).effects[0], key) for seed in SEEDS]


@pytest.mark.parametrize(
    ("written", "law"),
    [
        ({"uniform": [0.01, 0.05]}, stats.uniform(0.01, 0.04)),
        ({"log_uniform": [0.001, 0.1]}, stats.loguniform(0.001, 0.1)),
        ({"normal": [0.04, 0.02], "min": 0.03, "max": 0.08}, stats.truncnorm(-0.5, 2, 0.04, 0.02)),
        # With no bounds of its own, it is cut at the effect's.
        ({"normal": [0.01, 0.02]}, stats.truncnorm(-0.5, np.inf, 0.01, 0.02)),
    ],
)
def test_values_follow_their_distribution(written, law):
    assert stats.kstest(drawn("beta", written), law.cdf).pvalue > 0.01


def test_choices_follow_their_weights():
    counts = Counter(drawn("airlight", {"choice": ["estimate", [1, 0, 0], 0.5], "weights": [3, 1, 0]}))
    assert counts.keys() == {None, (1, 0, 0)}
    assert counts[None] / len(SEEDS) == pytest.approx(0.75, abs=0.03)


def test_colours_are_drawn_along_a_line():
    red, green, blue = np.array(drawn("airlight", {"uniform": [[0.2, 0.8, 0.5], [0.6, 0.4, 0.5]]})).T
    assert np.allclose(red + green, 1) and np.allclose(blue, 0.5) and np.ptp(red) > 0.39


def test_conditions_come_by_share_and_naming_the_chosen_one_changes_nothing():
    rain = {"effects": [{"effect": "Rain", "rate_mm_h": {"uniform": [1, 9]}}]}
    recipe = load_recipe({"clear_copies": True, "conditions": {"a": rain | {"share": 4}, "b": {}, "c": {"share": 0}}})
    draws = [draw(recipe, seed) for seed in SEEDS]
    counts = Counter(each.condition for each in draws)
    assert counts.keys() == {"a", "b"} and counts["a"] / len(SEEDS) == pytest.approx(0.8, abs=0.03)
    assert all(draw(recipe, each.seed, each.condition) == each for each in draws[:50])
    assert draw(recipe, 0, "clear").effects == ()
    with pytest.raises(InputError, match="unknown condition"):
        draw(recipe, 0, "d")


def test_a_condition_gets_the_full_look_unless_it_is_plain():
    recipe = load_recipe({"conditions": {"full": {"effects": ["Rain"]}, "bare": {"effects": ["Rain"], "plain": True}}})
    assert draw(recipe, 0, "full").effects == full_look(Rain()) != (Rain(),)
    assert draw(recipe, 0, "bare").effects == (Rain(),)


def test_seeds_are_fixed_for_good_and_differ_in_every_part():
    identities = [
        (0, "a", "x", 0, 0),
        (1, "a", "x", 0, 0),
        (0, "b", "x", 0, 0),
        (0, "ax", "", 0, 0),
        (0, "a", "x", 1, 0),
    ]
    assert len({sample_seed(*each) for each in [*identities, (0, "a", "x", 0, 1)]}) == 6
    assert max(SEEDS) < 2**53
    assert sample_seed(0, "images/line-01.jpg", "haze", 0) == 3977033598018457


def test_the_papers_values():
    recipe = load_recipe("paper-pcw-udm")
    hazes = [draw(recipe, seed, "haze").effects[0] for seed in SEEDS]
    betas, airlights = np.array([(each.beta, each.airlight) for each in hazes]).T
    assert betas.min() > 0 and (betas.mean(), betas.std()) == pytest.approx((0.045, 0.02), abs=0.002)
    assert (airlights.mean(), airlights.std()) == pytest.approx((0.8, 0.05), abs=0.004)
    assert draw(load_recipe("paper-idp-yolov9"), 0, "fog").effects == (Haze(beta=0.1, airlight=0.6, depth_scale=10),)
    copies = load_recipe("paper-rtdetr-rain").augment.copies
    assert sorted(round(copy.share * 5322) for copy in copies.values()) == [1000] * 14 + [2003]
