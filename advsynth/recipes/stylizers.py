"""What a recipe may say about a learned styliser."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from advsynth.checks import unknown
from advsynth.errors import InputError
from advsynth.recipes.documents import Section

VGG19 = "timm/vgg19.tv_in1k"
# The long side that style transfer optimises at, and how often it evaluates its loss: in full, and in the fast mode.
FULL_SIZE_PX, FULL_STEPS = 1920, 300
FAST_SIZE_PX, FAST_STEPS = 224, 100

_KEYS = {
    "style-transfer": ("styles", "share_styles", "features", "fast", "size", "steps", "style_weight"),
    "cyclegan": ("generator", "size"),
}

_Name = Annotated[str, Field(min_length=1)]


class Stylize(Section):
    """A learned styliser. It repaints the photograph after the `before` steps, and before any physical effect.

    Attributes:
        styles: Photographs of real weather: a folder, a dataset or one image. Each sample draws one by its seed.
        share_styles: Let every split draw from all of them. By default no style is used in two splits.
        features: A timm VGG or ResNet, as a hub id or a folder.
        fast: Optimise at `FAST_SIZE_PX` for `FAST_STEPS`, unless `size` or `steps` says otherwise.
        size: The long side that the network works at. A larger photograph gets the change along its own edges.
        steps: How often L-BFGS evaluates the loss.
        style_weight: Of the Gram loss, beside a content loss of weight 1.
        generator: A CycleGAN generator's file, or the folder of the run that trained it.
    """

    method: Literal["style-transfer", "cyclegan"]
    styles: _Name | None = None
    share_styles: bool = False
    features: _Name = VGG19
    fast: bool = False
    size: Annotated[int, Field(strict=True, ge=32, le=8192)] | None = None
    steps: Annotated[int, Field(strict=True, ge=2, le=100_000)] | None = None
    style_weight: Annotated[float, Field(gt=0, le=1e6)] = 10.0
    generator: _Name | None = None

    @model_validator(mode="before")
    @classmethod
    def _known_method(cls, written: Any) -> Any:
        if isinstance(written, dict) and isinstance(written.get("method"), str) and written["method"] not in _KEYS:
            raise unknown("method", written["method"], _KEYS)
        return written

    @model_validator(mode="after")
    def _own_keys(self) -> Self:
        if foreign := self.model_dump(exclude_defaults=True).keys() - {"method", *_KEYS[self.method]}:
            raise InputError(f"{self.method} has no setting {min(foreign)}; it has {', '.join(_KEYS[self.method])}")
        return self

    def takes(self, key: str) -> bool:
        """Whether its method has this setting."""
        return key in _KEYS[self.method]

    @property
    def working_size_px(self) -> int:
        """The longest side that style transfer optimises at."""
        return self.size or (FAST_SIZE_PX if self.fast else FULL_SIZE_PX)

    @property
    def evaluations(self) -> int:
        """How often style transfer evaluates its loss."""
        return self.steps or (FAST_STEPS if self.fast else FULL_STEPS)
