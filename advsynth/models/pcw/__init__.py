"""PCW-UDM: cleaning a detector's features in the complex wavelet domain. Equation numbers are the paper's."""

from advsynth.models.pcw.losses import frequency_loss, spatial_loss
from advsynth.models.pcw.module import Luhd, PcwUdm, Pgld

__all__ = ["Luhd", "PcwUdm", "Pgld", "frequency_loss", "spatial_loss"]
