"""`advsynth rain`."""

from typing import Annotated, Any

from advsynth.cli import recipe_options as shared
from advsynth.cli.dataset_options import writes_dataset
from advsynth.weather import Rain


@writes_dataset
def command(
    rate: Annotated[float, shared.weather("MM/H", "5 is steady rain, 25 a downpour, 100 a cloudburst.")] = 25.0,
    wind: shared.WindOption = None,
    exposure: shared.ExposureOption = None,
    gain: shared.GainOption = Rain.gain,
    airlight: shared.AirlightOption = None,
    plain: shared.PlainOption = False,
) -> Any:
    """Write a labelled dataset in rain."""
    seconds = shared.exposure_seconds(exposure)
    return shared.weather_recipe("rain", plain, airlight, rate_mm_h=rate, wind_m_s=wind, exposure_s=seconds, gain=gain)
