"""`advsynth stylize`."""

from typing import Annotated, Any

from advsynth.cli.dataset_options import writes_dataset
from advsynth.cli.recipe_options import FEATURES_HELP, FastOption, ShareStylesOption, stylizers
from advsynth.errors import InputError


@writes_dataset
def command(
    styles: Annotated[str | None, stylizers("DIR", "Style transfer from these real images.")] = None,
    generator: Annotated[str | None, stylizers("FILE", "CycleGAN with this generator, or this run's.")] = None,
    size: Annotated[int | None, stylizers("PX", "Stylise at this long side, then upsample the change.")] = None,
    fast: FastOption = False,
    features: Annotated[str | None, stylizers("NAME", FEATURES_HELP)] = None,
    steps: Annotated[int | None, stylizers("N", "Steps of L-BFGS. Default: 300, or 100 if fast.")] = None,
    style_weight: Annotated[float | None, stylizers("W", "Style loss against content loss. Default: 10.")] = None,
    share_styles: ShareStylesOption = False,
) -> Any:
    """Write a labelled dataset in the look of real weather, by style transfer or CycleGAN, and check each object."""
    from advsynth.recipes import Stylize, load_recipe
    from advsynth.recipes.documents import validated

    if (styles is None) == (generator is None):
        raise InputError(
            "give either --styles FOLDER, with images of real weather, for style transfer, "
            "or --generator FILE, which `advsynth train cyclegan` makes, for CycleGAN"
        )
    method = "style-transfer" if generator is None else "cyclegan"
    given: dict[str, Any] = {"method": method, "styles": styles, "generator": generator, "size": size, "fast": fast}
    given |= {"steps": steps, "features": features, "style_weight": style_weight, "share_styles": share_styles}
    stylize = validated(Stylize, given, "stylize").model_dump()
    return load_recipe({"name": method, "conditions": {method: {"stylize": stylize}}})
