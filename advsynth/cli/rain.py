"""`advsynth rain`."""

from typing import Annotated, Any

from advsynth.cli import weather_options as shared
from advsynth.cli.run_options import writes_dataset
from advsynth.weather import Rain


@writes_dataset
def command(
    rate: Annotated[
        float, shared.option("--rate", "MM/H", "Rainfall: 5 is steady rain, 25 a downpour, 100 a cloudburst.")
    ] = 25.0,
    wind: shared.WindOption = None,
    exposure: shared.ExposureOption = None,
    gain: shared.GainOption = Rain.gain,
    airlight: shared.AirlightOption = None,
    plain: shared.PlainOption = False,
) -> Any:
    """Write a labelled dataset in rain."""
    return shared.falling_recipe("rain", rate, wind, exposure, gain, airlight, plain)
