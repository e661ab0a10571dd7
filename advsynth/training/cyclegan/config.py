"""The sections of a config that are particular to training a CycleGAN."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from advsynth.errors import InputError
from advsynth.training.config import Amount, ConfigSection, Fraction, Location, TrainConfig

Width = Annotated[int, Field(ge=1, le=256)]


class NetworksConfig(ConfigSection):
    """The two generators and the two discriminators.

    Attributes:
        width, blocks: A generator's channels at full size, and its residual blocks.
        discriminator_width, discriminator_layers: A PatchGAN's first channels, and how often it halves the image.
    """

    width: Width = 64
    blocks: Annotated[int, Field(ge=1, le=32)] = 9
    discriminator_width: Width = 64
    discriminator_layers: Annotated[int, Field(ge=1, le=6)] = 3


class FoldersConfig(ConfigSection):
    """The two unpaired sets of images. Of one that has splits, only ``train`` is used.

    Attributes:
        source, adverse: The clear and the adverse images: folders of images, or datasets.
        size: The short side that images are resized to.
        crop: The side of the random square to learn from.
        flip: The probability of a horizontal flip.
    """

    source: Location | None = None
    adverse: Location | None = None
    size: Annotated[int, Field(ge=16, le=8192)] = 286
    crop: Annotated[int, Field(ge=16, le=8192, multiple_of=4)] = 256
    flip: Fraction = 0.5


class LossConfig(ConfigSection):
    """The weights of the losses, beside an adversarial one of 1.

    Attributes:
        cycle: Of the L1 error after a way there and back.
        identity: Of the L1 change to an image that is already in the generator's weather, relative to `cycle`.
        pool: How many earlier generated images of each kind the discriminators go on seeing.
    """

    cycle: Amount = 10.0
    identity: Amount = 0.5
    pool: Annotated[int, Field(ge=0, le=1000)] = 50


class CycleGanConfig(TrainConfig):
    """A config whose task is ``cyclegan``."""

    model: NetworksConfig = NetworksConfig()
    data: FoldersConfig = FoldersConfig()
    loss: LossConfig = LossConfig()

    @model_validator(mode="after")
    def _crop_fits(self) -> Self:
        if self.data.crop > self.data.size:
            raise InputError(f"a crop of {self.data.crop} px needs a size of at least that, not {self.data.size}")
        if self.data.crop < (least := 4 * 2**self.model.discriminator_layers):
            raise InputError(f"the discriminator needs a crop of at least {least} px, not {self.data.crop}")
        return self
