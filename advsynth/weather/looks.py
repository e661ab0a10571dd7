"""The light and ground that go with a weather, in step with its strength."""

from collections.abc import Iterable

from advsynth.weather.effects import (
    Effect,
    Haze,
    LensDrops,
    Night,
    Overcast,
    Rain,
    Snow,
    SnowCover,
    WetGround,
    check_chain,
)


def full_look(effects: Effect | Iterable[Effect]) -> tuple[Effect, ...]:
    """Add the companions that make bare laws look real. An effect that is already there is left as given."""
    given = check_chain(effects)
    added: dict[type[Effect], Effect] = {}
    for effect in given:
        for companion in _companions(effect):
            added.setdefault(type(companion), companion)
    for effect in given:
        added.pop(type(effect), None)
    return (*added.values(), *given)


def _companions(effect: Effect) -> list[Effect]:
    match effect:
        case Haze(beta=float(beta)) if beta > 0:
            return [Overcast(_rising(beta, 0.003))]
        case Rain(rate_mm_h=rate) if rate > 0:
            # Spray and low mist veil a wet scene more than the falling drops alone.
            mist = Haze(beta=round(2.5 * effect.beta, 6), airlight=effect.airlight, patchiness=0.6, layer_height_m=12.0)
            drops = [LensDrops(count=min(round((rate - 25) / 5), 16), size=0.035)] if rate >= 30 else []
            return [Overcast(_rising(rate, 1.5)), WetGround(_rising(rate, 5.0)), mist, *drops]
        case Snow(rate_mm_h=rate) if rate > 0:
            return [Overcast(_rising(rate, 0.1)), SnowCover(_rising(rate, 1.0))]
        case Night(stops=stops) if stops > 0:
            return [Overcast(_rising(stops, 0.3))]
    return []


def _rising(strength: float, half: float) -> float:
    """0 for no weather, a half at `half`, and towards 1 beyond."""
    return round(strength / (strength + half), 3)
