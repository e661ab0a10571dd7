"""A user's own effects in recipes."""

import pickle
import sys
from dataclasses import dataclass

import cloudpickle
import numpy as np
import pytest

from advsynth import CompositeEffect, InputError, Overcast, PixelEffect, Rain, parameter
from advsynth.recipes import bare_laws, draw, load_recipe, pin, recipe_to_yaml, select_conditions, set_stylizers


@dataclass(frozen=True)
class Smoke(PixelEffect):
    patchiness: float = parameter(0.5, 0, 1)
    plumes: int = parameter(2, 1, 9)
    shift: float = 0.0
    origin: tuple = (0.5, 0.5)
    style: str = "grey"

    def apply(self, image, depth, rng):
        return image


@dataclass(frozen=True)
class Storm(CompositeEffect):
    rate: float

    def parts(self):
        return [Rain(self.rate)]


SMOKE = {
    "effect": Smoke,
    "patchiness": {"uniform": [0.1, 0.2]},
    "plumes": {"choice": [3, 4]},
    "shift": {"normal": [-5, 1]},
    "origin": [0, 1],
    "style": "1/2",
}


def recipe_of(*effects, **condition):
    return load_recipe({"conditions": {"a": {"effects": effects, **condition}, "b": {}}})


def test_their_values_are_drawn_and_a_composite_gets_its_full_look():
    recipe = recipe_of(SMOKE, Storm(10))
    assert recipe.custom_effects == (Smoke, Storm)
    smokes = [draw(recipe, seed, "a").effects[-2] for seed in range(20)]
    assert len({smoke.patchiness for smoke in smokes}) == 20
    assert all(0.1 <= smoke.patchiness <= 0.2 and -10 < smoke.shift < 0 for smoke in smokes)
    assert {(smoke.plumes, smoke.origin, smoke.style) for smoke in smokes} == {(3, (0, 1), "1/2"), (4, (0, 1), "1/2")}
    effects = draw(recipe, 0, "a").effects
    assert (type(effects[0]), effects[-1]) == (Overcast, Storm(10))


@pytest.mark.parametrize(
    "edit",
    [
        lambda recipe: load_recipe(recipe.to_record(), effects=recipe.custom_effects),
        lambda recipe: select_conditions(recipe, ["a"]),
        lambda recipe: pin(recipe, "Smoke", {"style": "1/2"}, plain=True),
        lambda recipe: set_stylizers(recipe, generator="g"),
        lambda recipe: pickle.loads(pickle.dumps(recipe)),
        bare_laws,
    ],
)
def test_the_class_and_its_values_survive_edits(edit):
    recipe = recipe_of(SMOKE, stylize={"method": "cyclegan"})
    assert draw(edit(recipe), 3, "a").effects == draw(recipe, 3, "a").effects


def test_a_class_from_a_script_reaches_a_worker_by_value():
    @dataclass(frozen=True)
    class Local(CompositeEffect):
        rate: float = parameter(5, 0, 50)

        def parts(self):
            return [Rain(self.rate)]

    recipe = recipe_of({"effect": Local, "rate": {"uniform": [1, 9]}})
    copy = pickle.loads(cloudpickle.dumps(recipe))
    assert draw(copy, 1, "a").effects[-1].parts() == draw(recipe, 1, "a").effects[-1].parts()


def test_a_file_names_only_the_classes_that_the_caller_gives(tmp_path, monkeypatch):
    path, recipe = tmp_path / "custom.yaml", recipe_of(SMOKE)
    path.write_text(recipe_to_yaml(recipe))
    assert load_recipe(path, effects=[Smoke]) == recipe
    assert list(load_recipe(f"{path}:a", effects=iter([Smoke])).conditions) == ["a"]
    with pytest.raises(InputError, match=r"custom.yaml: .*unknown effect 'Smoke'.*effects=\[YourEffect\]"):
        load_recipe(path)

    (tmp_path / "my_effects.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    path.write_text("conditions: {a: {effects: [my_effects.Smoke]}}")
    with pytest.raises(InputError, match="unknown effect"):
        load_recipe(path)
    assert "my_effects" not in sys.modules


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: recipe_of(SMOKE | {"patchiness": {"uniform": [0, 2]}}), "Smoke patchiness must be between 0 and 1"),
        (lambda: recipe_of(SMOKE | {"plumes": {"uniform": [1, 3]}}), "draw it with choice"),
        (lambda: recipe_of(SMOKE | {"plume": 1}), "did you mean 'plumes'"),
        (lambda: recipe_of(Storm), "Storm needs a value for rate"),
        (lambda: recipe_of(Storm(900)), "Rain rate_mm_h must be between"),
        (lambda: recipe_of(Smoke, type("Smoke", (Smoke,), {})), "two different effect classes are named Smoke"),
        (lambda: recipe_of(type("Mine", (PixelEffect,), {})), "Mine cannot be rendered"),
        (lambda: load_recipe("haze", effects=[Smoke()]), "expected a subclass"),
    ],
)
def test_mistakes_are_refused_when_the_recipe_loads(build, message):
    with pytest.raises(InputError, match=message):
        build()


@dataclass(frozen=True)
class Blackout(PixelEffect):
    def apply(self, image, depth, rng):
        return image * 0


def test_a_pickled_albumentations_transform_renders_it():
    from advsynth.augment import WeatherTransform

    transform = pickle.loads(pickle.dumps(WeatherTransform({"conditions": {"a": {"effects": [Blackout]}}}, p=1)))
    out = transform(image=np.full((32, 32, 3), 200, np.uint8), depth=np.full((32, 32), 0.1, np.float32))
    assert not out["image"].any()
