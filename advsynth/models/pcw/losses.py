"""How far cleaned features are from a teacher's features of the clear image. Both are means over the levels."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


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
