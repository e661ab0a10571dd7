"""`advsynth haze`."""

from typing import Annotated, Any

from advsynth.cli.run_options import writes_dataset
from advsynth.cli.weather_options import AirlightOption, PlainOption, option, weather_recipe
from advsynth.errors import InputError

_VISIBILITY_M = 150.0


@writes_dataset
def command(
    beta: Annotated[
        float | None, option("--beta", "PER_METRE", "Extinction coefficient; 0.045 gives a visibility of 67 m.")
    ] = None,
    visibility: Annotated[
        float | None, option("--visibility", "METRES", "Where 5% of the contrast is left. Default: 150.")
    ] = None,
    airlight: AirlightOption = None,
    patchiness: Annotated[
        float | None, option("--patchiness", "FRACTION", "How uneven the density is, in 0..1.")
    ] = None,
    plain: PlainOption = False,
) -> Any:
    """Write a labelled dataset in haze or fog."""
    if beta is not None and visibility is not None:
        raise InputError("give --beta or --visibility, not both")
    if beta is None and visibility is None:
        visibility = _VISIBILITY_M
    return weather_recipe("haze", plain, airlight, beta=beta, visibility_m=visibility, patchiness=patchiness)
