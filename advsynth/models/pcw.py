"""PCW-UDM: cleaning FCOS's features in the complex wavelet domain. Equation numbers are the paper's."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from advsynth.checks import unknown
from advsynth.models.fcos import STRIDES, Fcos
from advsynth.models.wavelets import TRANSFORMS, Bands, TransformName

_MIN_TRANSMISSION = 0.1
# Keeps the gradient of a magnitude finite where the coefficient is zero.
_TINY_ENERGY = 1e-12
_MIN_CHANNELS = 16
_GROUP_CHANNELS = 32

SmallCount = Annotated[int, Field(ge=1, le=16)]


class Pgld(nn.Module):
    """Physics-guided low-frequency dehazing, equations 3 to 6. Maps (trees, B, C, h, w) to the same."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.transmission = nn.Sequential(
            nn.Conv2d(channels, channels, 3, padding=1, groups=channels), nn.Conv2d(channels, 1, 1), nn.Sigmoid()
        )
        self.airlight = _channel_gate(channels)

    def forward(self, low: Tensor) -> Tensor:
        """The haze is estimated on the mean of the trees (equation 1), and removed from each."""
        mean = low.mean(0)
        transmission = self.transmission(mean).to(low.dtype)
        airlight = self.airlight(mean.mean((2, 3)))[..., None, None]
        return torch.addcmul(low, airlight, transmission - 1) / transmission.clamp(min=_MIN_TRANSMISSION)


class Luhd(nn.Module):
    """LISTA-unrolled high-frequency deraining, equations 7 to 12. Maps (parts, directions, B, C, h, w) to the same.

    The directions share their filters, and each gets thresholds of its own.
    """

    def __init__(self, channels: int, steps: int = 3) -> None:
        super().__init__()
        self.steps = nn.ModuleList(_ListaStep(channels) for _ in range(steps))

    def forward(self, high: Tensor) -> Tensor:
        """Clean the magnitudes, and give them their phases back."""
        magnitude = (high.square().sum(0) + _TINY_ENERGY).sqrt()
        phase = (high / magnitude).detach()  # the cosine and sine of atan2, and zero where there is no angle
        edges = given = magnitude.flatten(0, 1)
        for step in self.steps:
            edges = step(edges, given)
        return edges.view_as(magnitude) * phase


class _ListaStep(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        groups = channels // math.gcd(channels, _GROUP_CHANNELS)
        self.from_edges = nn.Conv2d(channels, channels, 3, padding=1, groups=groups, bias=False)
        self.from_given = nn.Conv2d(channels, channels, 3, padding=1, groups=groups, bias=False)
        self.attention = _channel_gate(channels, bias=-2.0)
        # As ISTA with a step of a half: the mean of the last estimate and the observation.
        for convolution in (self.from_edges, self.from_given):
            nn.init.dirac_(convolution.weight, groups).detach().mul_(0.5)

    def forward(self, edges: Tensor, given: Tensor) -> Tensor:
        mixed = self.from_edges(edges) + self.from_given(given)
        level = mixed.abs().mean((2, 3))
        threshold = (level * self.attention(level))[..., None, None]
        return mixed - mixed.clamp(-threshold, threshold)  # soft shrinkage


class PcwUdm(nn.Module):
    """Maps features of (B, C, H, W), of any size, to cleaner ones. It starts as the identity.

    Args:
        pgld, luhd: Whether to clean the lowpass, and the bands.
        transform: ``dtcwt``, or the ``dwt`` or ``fft`` of the paper's ablation.
        reduction: The branches work on this many times fewer channels, though on at least 16. At 1, as in the
            paper's equations, there is no projection before the transform.

    >>> features = torch.rand(2, 64, 9, 13)
    >>> torch.equal(PcwUdm(64)(features), features)
    True
    """

    def __init__(
        self,
        channels: int,
        pgld: bool = True,
        luhd: bool = True,
        transform: TransformName = "dtcwt",
        lista_steps: int = 3,
        reduction: int = 4,
    ) -> None:
        super().__init__()
        if transform not in TRANSFORMS:
            raise unknown("transform", transform, TRANSFORMS)
        self.transform = transform
        inner = min(channels, max(_MIN_CHANNELS, channels // reduction))
        self.narrow = nn.Conv2d(channels, inner, 1) if inner < channels else nn.Identity()
        self.pgld = Pgld(inner) if pgld else nn.Identity()
        self.luhd = Luhd(inner, lista_steps) if luhd else nn.Identity()
        self.widen = nn.Conv2d(inner, channels, 1)
        for parameter in self.widen.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Tensor:
        """Equations 13 and 14."""
        split, join = TRANSFORMS[self.transform]
        low, high = split(self.narrow(features))
        return features + self.widen(join(Bands(self.pgld(low), self.luhd(high)), (features.size(2), features.size(3))))


def _channel_gate(channels: int, bias: float = 0.0) -> nn.Sequential:
    """A two-layer perceptron from a value for each channel to a weight in 0..1 for each."""
    hidden = max(channels // 4, 4)
    last = nn.Linear(hidden, channels)
    nn.init.constant_(last.bias, bias)
    return nn.Sequential(nn.Linear(channels, hidden), nn.SiLU(), last, nn.Sigmoid())


class PcwFcos(Fcos):
    """FCOS with a `PcwUdm` on each level. `options` are those of `Fcos`. With neither branch it is plain FCOS."""

    added_modules = ("cleaners.",)

    def __init__(
        self,
        pgld: bool = True,
        luhd: bool = True,
        transform: TransformName = "dtcwt",
        lista_steps: SmallCount = 3,
        reduction: SmallCount = 4,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        own: dict[str, Any] = {"pgld": pgld, "luhd": luhd, "transform": transform}
        own |= {"lista_steps": lista_steps, "reduction": reduction}
        self.spec |= {"name": "fcos-pcw-udm", **own}
        width = self.spec["width"]
        self.cleaners = nn.ModuleList(PcwUdm(width, **own) if pgld or luhd else nn.Identity() for _ in STRIDES)

    def pyramid(self, images: Tensor) -> list[Tensor]:
        return [clean(level) for clean, level in zip(self.cleaners, super().pyramid(images), strict=True)]


def spatial_loss(cleaned: Sequence[Tensor], clear: Sequence[Tensor]) -> Tensor:
    """The mean squared difference, equation 16."""
    pairs = zip(cleaned, clear, strict=True)
    return torch.stack([nn.functional.mse_loss(ours.float(), theirs.float()) for ours, theirs in pairs]).mean()


def frequency_loss(cleaned: Sequence[Tensor], clear: Sequence[Tensor]) -> Tensor:
    """The mean absolute difference of the log amplitude spectra, equations 17 to 19."""
    pairs = zip(map(_log_amplitude, cleaned), map(_log_amplitude, clear), strict=True)
    return torch.stack([nn.functional.l1_loss(ours, theirs) for ours, theirs in pairs]).mean()


def _log_amplitude(features: Tensor) -> Tensor:
    # A sum over a whole map overflows float16, and cuFFT takes it only at powers of two.
    return torch.fft.fft2(features.float()).abs().log1p()
