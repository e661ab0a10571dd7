"""An effect that a user's script defines, in a dataset run on several workers."""

from dataclasses import dataclass

import pytest

from advsynth import InputError, PixelEffect, parameter
from advsynth.errors import OutputError
from advsynth.recipes import load_recipe
from advsynth.synthesis import rerender, verify


def test_a_users_effect_is_rendered_in_workers_recorded_and_replayed(run, source, coco, monkeypatch):
    @dataclass(frozen=True)
    class Smoke(PixelEffect):
        reach_m: float = parameter(50.0, 1, 1000)

        def apply(self, image, depth, rng):
            image[depth.metres > self.reach_m] = rng.uniform(0.4, 0.6)
            return image

    effect = {"effect": "Smoke", "reach_m": {"uniform": [20, 40]}}
    recipe = load_recipe({"conditions": {"smoke": {"effects": [effect]}}}, effects=[Smoke])
    result = run(recipe, workers=2)
    assert [each["advsynth"]["visible"] for each in coco(result)["annotations"]] == [True, False] * 4
    assert "not part of advsynth (Smoke)" in (result.out / "README.md").read_text(encoding="utf-8")
    assert not verify(result.out).faults
    assert [replay.fault for replay in rerender(result.out, source, recipe=recipe)] == [None] * 4
    with pytest.raises(InputError, match="Smoke"):
        next(rerender(result.out, source))
    monkeypatch.setattr(Smoke, "VERSION", Smoke.VERSION + 1)
    with pytest.raises(OutputError, match="Smoke was"):
        run(recipe)
