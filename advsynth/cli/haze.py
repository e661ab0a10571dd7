"""`advsynth haze`."""

from typing import Annotated, Any

import typer

from advsynth.cli.run_options import writes_dataset
from advsynth.cli.weather_options import AirlightOption, PlainOption, weather_recipe
from advsynth.errors import InputError

_VISIBILITY_M = 150.0


@writes_dataset
def command(
    beta: Annotated[float | None, typer.Option(metavar="PER_METRE", help="Extinction; 0.045 is 67 m.")] = None,
    visibility: Annotated[
        float | None, typer.Option(metavar="METRES", help="Where 5% of the contrast is left; 150 by default.")
    ] = None,
    airlight: AirlightOption = None,
    patchiness: Annotated[float | None, typer.Option(metavar="0..1", help="How uneven the density is.")] = None,
    plain: PlainOption = False,
) -> Any:
    """Write a labelled dataset in haze or fog."""
    if beta is not None and visibility is not None:
        raise InputError("give --beta or --visibility, not both")
    if beta is None and visibility is None:
        visibility = _VISIBILITY_M
    return weather_recipe("haze", plain, airlight, beta=beta, visibility_m=visibility, patchiness=patchiness)
