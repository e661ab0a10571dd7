"""`advsynth snow`."""

from typing import Annotated, Any

from advsynth.cli import weather_options as shared
from advsynth.cli.run_options import writes_dataset


@writes_dataset
def command(
    rate: Annotated[
        float, shared.option("--rate", "MM/H", "Snowfall as melted water: under 1 is light, over 2.5 heavy.")
    ] = 2.0,
    wind: shared.WindOption = None,
    exposure: shared.ExposureOption = None,
    gain: shared.GainOption = None,
    airlight: shared.AirlightOption = None,
    plain: shared.PlainOption = False,
) -> Any:
    """Write a labelled dataset in snow."""
    return shared.falling_recipe("snow", rate, wind, exposure, gain, airlight, plain)
