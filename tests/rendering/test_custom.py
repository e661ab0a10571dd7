"""Effects from a user's own package."""

import json
import subprocess
import sys
from dataclasses import dataclass

import cv2
import numpy as np
import pytest
import torch

from advsynth import (
    CompositeEffect,
    Depth,
    Haze,
    InputError,
    Night,
    Overcast,
    PixelEffect,
    Rain,
    WetGround,
    full_look,
    parameter,
    render,
)
from advsynth.rendering import render_batch
from advsynth.weather import Effect, effect_from_record


@dataclass(frozen=True)
class Smoke(PixelEffect):
    density: float = parameter(0.05, 0, 1)
    colour: tuple = (0.3, 0.3, 0.3)

    def apply(self, image, depth, rng):
        t = np.exp(-self.density * rng.uniform(0.5, 1.5) * np.minimum(depth.metres, 100))[..., None]
        return image * t + np.array(self.colour) * (1 - t)


@dataclass(frozen=True)
class SmokeInScene(Smoke):
    BEFORE_WEATHER = True


@dataclass(frozen=True)
class Storm(CompositeEffect):
    strength: float = parameter(0.5, 0, 1)

    def parts(self):
        return [Rain(rate_mm_h=40 * self.strength), Overcast(self.strength), Smoke(0.01)]


def effect_of(function, before=False):
    """A pixel effect that returns ``function(image, depth, rng)``."""
    return type("Mine", (PixelEffect,), {"apply": staticmethod(function), "BEFORE_WEATHER": before})()


def composite_of(parts):
    return type("Mine", (CompositeEffect,), {"parts": parts})()


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float64])
def test_a_pixel_effect_gets_floats_and_depth_at_the_size_of_the_image(dtype):
    def darken_in_place(image, depth, rng):
        assert (image.dtype, image.max(), depth.shape) == (np.float32, 1, (8, 12))
        image /= depth.metres[..., None]
        return image

    white = 255 if dtype == np.uint8 else 1
    image = np.full((8, 12, 3), white, dtype)
    out = render(image, effect_of(darken_in_place), Depth.from_metres(np.full((4, 6), 5.0))).image
    assert out.dtype == dtype
    assert np.allclose(out, white / 5, atol=1e-3)
    assert (image == white).all()


def test_its_generator_follows_the_seed_and_not_the_other_effects(street):
    first, again, other = (street.render(Smoke(), seed=seed).image for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert np.array_equal(street.render([effect_of(lambda image, *_: image), Smoke()], seed=1).image, first)
    draws = []
    twice = effect_of(lambda image, _, rng: draws.append(rng.random()) or image)
    street.render([twice, twice])
    assert draws[0] != draws[1]


@pytest.mark.parametrize("before", [False, True])
def test_an_effect_that_changes_nothing_changes_no_byte_and_no_measure(street, before):
    weather = full_look([Rain(60), Night()])
    plain, added = street.render(weather), street.render([*weather, effect_of(lambda image, *_: image, before)])
    assert np.array_equal(added.image, plain.image)
    assert added.measure(street.boxes) == plain.measure(street.boxes)


def test_it_runs_last_or_first_and_the_layers_say_which(street):
    haze = Haze(beta=0.03, airlight=0.9)
    hazy = street.render(haze).image
    last, first = street.render([Smoke(), haze]), street.render([haze, SmokeInScene()])
    assert np.array_equal(last.image, render(hazy, Smoke(), street.depth).image)
    assert np.array_equal(last.relit, street.image)
    assert np.array_equal(last.before_lens, hazy)
    assert np.array_equal(first.relit, street.render(SmokeInScene()).image)
    assert np.array_equal(first.image, render(first.relit, haze, street.depth, camera=street.camera).image)


@pytest.mark.parametrize("before", [False, True])
@pytest.mark.parametrize("flat", [False, True])
def test_an_object_that_an_effect_erases_is_not_visible(street, before, flat):
    image, thing = street.image.copy(), street.thing[..., None]
    if flat:
        image[street.thing] = 220, 30, 25
    loose = street.boxes + np.array([-3, -3, 6, 6])

    def state(function, boxes=street.boxes):
        effects = [Haze(beta=0.01), effect_of(function, before)]
        return render(image, effects, street.depth, camera=street.camera).measure(boxes)[0]

    erasers = [
        lambda image, *_: np.full_like(image, 0.5),
        lambda image, _, rng: rng.random(image.shape),
        lambda image, *_: np.where(thing, np.roll(image, 40, axis=1), image),
        *([] if flat else [lambda image, *_: image * ~thing]),
    ]
    assert [state(eraser).visible for eraser in erasers] == [False] * len(erasers)
    assert not state(erasers[2], loose).visible
    mild = [
        lambda image, _, rng: (image + rng.normal(0, 0.05, image.shape)).clip(0, 1),
        lambda image, *_: cv2.GaussianBlur(image, (0, 0), 1.5),
        lambda image, *_: 1 - image,
    ]
    assert [state(function).visible for function in mild] == [True] * len(mild)
    halved = state(lambda image, *_: image / 2 + 0.25).contrast / state(lambda image, *_: image).contrast
    assert halved == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda image, *_: None, "not NoneType"),
        (lambda image, *_: image[..., 0], r"not float32 of shape \(128, 192\)"),
        (lambda image, *_: (image * 255).astype(np.uint8), "not uint8"),
        (lambda image, *_: image * 255, "span"),
        (lambda image, *_: image * np.nan, "span nan"),
    ],
)
def test_a_bad_result_is_refused(street, function, message):
    with pytest.raises(InputError, match=f"Mine.apply must return .*{message}"):
        street.render(effect_of(function))


def test_a_composite_renders_as_its_parts_and_gets_their_full_look(street):
    assert np.array_equal(street.render(Storm()).image, street.render(Storm().parts()).image)
    assert np.array_equal(street.render(composite_of(lambda _: [Storm()])).image, street.render(Storm()).image)
    look = full_look(iter([Storm()]))
    assert [type(effect) for effect in look] == [WetGround, Haze, Storm]
    assert full_look(look) == look


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (Effect, "Effect cannot be rendered"),
        (type("Mine", (Effect,), {}), "Mine cannot be rendered: subclass either advsynth.PixelEffect"),
        (type("Mine", (Smoke, Storm), {}), "Mine cannot be rendered"),
        (type("Mine", (Haze,), {}), "Mine subclasses Haze.*CompositeEffect"),
        (type("Rain", (Smoke,), {}), "name of a built-in"),
        (type("Mine", (Smoke,), {"__annotations__": {"size": float}, "size": 1.0}), "@dataclass"),
        (type("Mine", (Smoke,), {"density": parameter(0.5, 0, 1)}), "@dataclass"),
        (lambda: composite_of(lambda self: [self]), "among its own parts"),
        (lambda: composite_of(lambda _: None), "from Mine.parts, not None"),
        (lambda: [Storm(), Overcast()], "only one Overcast"),
        (lambda: Smoke(density=2), "Smoke density must be between 0 and 1, not 2"),
        (lambda: Smoke(colour={1}), "Smoke colour must be a finite number, text"),
    ],
)
def test_what_cannot_be_rendered_or_recorded_is_refused(street, build, message):
    with pytest.raises(InputError, match=message):
        street.render(build())


def test_a_record_gives_the_effect_back_only_with_its_class():
    smoke = Smoke(np.float32(0.5), np.array([0.1, 0.2, 0.3]))
    record = json.loads(json.dumps(smoke.to_record()))
    assert effect_from_record(record, [Smoke]) == smoke
    with pytest.raises(InputError, match=r"unknown effect 'Smoke'.*supplied from Python"):
        effect_from_record(record)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("floats", [False, True])
def test_the_torch_back_end_renders_them_too(street, device, floats):
    chains = [[], [Smoke()], [SmokeInScene()], [SmokeInScene(), Haze()], [Storm()]]
    images = torch.tensor(street.image, device=device).permute(2, 0, 1).expand(5, -1, -1, -1)
    inverse = torch.tensor(street.depth.inverse, device=device).expand(5, -1, -1)
    out = render_batch(images / 255 if floats else images, chains, inverse, seeds=range(5), cameras=[street.camera] * 5)
    out = out.permute(0, 2, 3, 1).cpu().numpy() * (255.0 if floats else 1.0)
    for seed, chain in enumerate(chains):
        expected = street.render(chain, seed=seed).image.astype(int)
        assert np.abs(out[seed] - expected).max() <= 2
        assert np.abs(street.render(chain, seed=seed, device=device).image - expected).max() <= 2


def test_a_batch_keeps_its_padding_and_refuses_to_cut_gradients():
    images, inverse = torch.ones(1, 3, 8, 8), torch.full((1, 8, 8), 0.05)
    inverse[:, :2] = torch.inf
    out = render_batch(images, [Smoke()], inverse, seeds=[0])
    assert out[..., :2, :].min() == 1 > out[..., 2:, :].max()
    with pytest.raises(InputError, match="gradients cannot pass through Smoke"):
        render_batch(images.requires_grad_(), [Smoke()], inverse, seeds=[0])


def test_rendering_loads_torch_only_for_batches():
    subprocess.run(
        [sys.executable, "-c", "import sys, advsynth.rendering; sys.exit('torch' in sys.modules)"], check=True
    )
