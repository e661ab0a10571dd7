"""The history of generated images that keeps a discriminator from forgetting."""

import torch
from torch import Tensor, nn


class ImagePool(nn.Module):
    """Once full, it gives an earlier image in place of a new one half of the time. It is saved with the run."""

    images: Tensor
    filled: Tensor

    def __init__(self, size: int, side: int) -> None:
        super().__init__()
        self.register_buffer("images", torch.zeros(size, 3, side, side, dtype=torch.float16))
        self.register_buffer("filled", torch.tensor(0))

    def forward(self, new: Tensor) -> Tensor:
        """As many images as `new` has, without gradients. Nothing is read back from the device."""
        size, shown = len(self.images), []
        if not size:
            return new.detach()
        for image in new.detach().split(1):
            full = self.filled >= size
            swap = full & (torch.rand((), device=new.device) < 0.5)
            place = torch.where(full, torch.randint(size, (1,), device=new.device), self.filled)
            earlier = self.images.index_select(0, place)
            self.images.index_copy_(0, place, torch.where(swap | ~full, image.half(), earlier))
            self.filled += ~full
            shown.append(torch.where(swap, earlier, image))
        return torch.cat(shown)
