"""`advsynth snow`."""

from typing import Annotated, Any

from advsynth.cli import recipe_options as shared
from advsynth.cli.dataset_options import writes_dataset


@writes_dataset
def command(
    rate: Annotated[float, shared.weather("MM/H", "As melted water: under 1 is light, over 2.5 heavy.")] = 2.0,
    wind: shared.WindOption = None,
    exposure: shared.ExposureOption = None,
    gain: shared.GainOption = None,
    airlight: shared.AirlightOption = None,
    plain: shared.PlainOption = False,
) -> Any:
    """Write a labelled dataset in snow."""
    seconds = shared.exposure_seconds(exposure)
    return shared.weather_recipe("snow", plain, airlight, rate_mm_h=rate, wind_m_s=wind, exposure_s=seconds, gain=gain)
