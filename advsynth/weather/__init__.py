"""Physical laws, effect values and particle tables. Touches no pixels and no files. `advsynth` exports the effects."""

from advsynth.weather.chains import check_chain, effect_from_record, full_look
from advsynth.weather.effects import EFFECTS, Effect, Rain

__all__ = ["EFFECTS", "Effect", "Rain", "check_chain", "effect_from_record", "full_look"]
