"""`advsynth haze`."""

from typing import Annotated, Any

from advsynth.cli.dataset_options import writes_dataset
from advsynth.cli.recipe_options import AirlightOption, PlainOption, weather, weather_recipe
from advsynth.errors import InputError

_VISIBILITY_M = 150.0


@writes_dataset
def command(
    beta: Annotated[float | None, weather("PER_METRE", "Extinction; 0.045 is a visibility of 67 m.")] = None,
    visibility: Annotated[float | None, weather("METRES", "Where 5% of contrast is left. Default: 150.")] = None,
    airlight: AirlightOption = None,
    patchiness: Annotated[float | None, weather("FRACTION", "How uneven the density is, in 0..1.")] = None,
    plain: PlainOption = False,
) -> Any:
    """Write a labelled dataset in haze or fog."""
    if beta is not None and visibility is not None:
        raise InputError("give --beta or --visibility, not both")
    if beta is None and visibility is None:
        visibility = _VISIBILITY_M
    return weather_recipe("haze", plain, airlight, beta=beta, visibility_m=visibility, patchiness=patchiness)
