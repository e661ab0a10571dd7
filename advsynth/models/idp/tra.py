"""TRA: dehazing, deraining and desnowing filters, whose strengths a small network picks for each image."""

import torch
from torch import Tensor, nn

from advsynth.models.detector import fitted_shape
from advsynth.models.enhancers.aod import FiveConvolutions
from advsynth.models.enhancers.base import resized, unveil
from advsynth.models.enhancers.dark_channel import brightest_colour, dilated, prior_transmission

WEATHERS = ("haze", "rain", "snow")

_PRIOR_PX = 128
_ESTIMATOR_PX = 64
# The paper's 1,000 brightest pixels, as a share of an image of 640 x 640.
_BRIGHTEST_SHARE = 1000 / 640**2
_PRIOR_STRENGTH = 0.95
_LEAST_TRANSMISSION = 0.1
# Bright marks that a square of this radius does not fit in. The paper's drops are 2 px wide and its flakes 5 px.
_RAIN_RADIUS_PX, _SNOW_RADIUS_PX = 2, 5


class Tra(nn.Module):
    """Maps (B, 3, H, W) RGB in 0..1 to the filtered images and (B, 3) strengths in 0..1, in the order of `WEATHERS`.

    The strengths start at about 0.05, so that it starts close to the identity.
    """

    def __init__(self) -> None:
        super().__init__()
        self.estimator = FiveConvolutions(6, 8, len(WEATHERS), start_at=-3.0)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Particles lie in front of the veil, so they go first: equations 4 and 6, then 2."""
        images = images.float()
        with torch.no_grad():
            seen = resized(images, fitted_shape(images.size(2), images.size(3), _PRIOR_PX))
            airlight = brightest_colour(seen, round(_BRIGHTEST_SHARE * seen.size(2) * seen.size(3)))
            transmission = prior_transmission(images, seen, airlight, _PRIOR_STRENGTH)
            darkest = images.amin(1, keepdim=True)
            drops, flakes = _bright_marks(darkest, _RAIN_RADIUS_PX), _bright_marks(darkest, _SNOW_RADIUS_PX)
            colour = airlight / airlight.amax(1, keepdim=True).clamp(min=1e-3)
            # Shrinking erases drops and flakes, so the estimator is also shown how much of them there is.
            shown = resized(torch.cat([images, transmission, 8 * drops, 8 * flakes], 1), (_ESTIMATOR_PX,) * 2)
        strengths = self.estimator(shown).mean((2, 3)).sigmoid()
        haze, rain, snow = strengths[..., None, None].chunk(3, 1)
        removed = rain * drops + snow * (flakes - rain * drops)  # Every drop is also small enough for a flake.
        floor = 1 - (1 - _LEAST_TRANSMISSION) * haze
        return unveil(images - removed * colour, transmission.maximum(floor), airlight).clamp(0, 1), strengths


def _bright_marks(darkest: Tensor, radius_px: int) -> Tensor:
    """How far each pixel stands above the morphological opening."""
    return darkest - dilated(-dilated(-darkest, radius_px), radius_px)
