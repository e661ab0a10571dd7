"""A recipe's Albumentations steps, built and checked once. Albumentations is imported only if there are any."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from advsynth.pipeline.sample import check_after
from advsynth.recipes import Recipe

if TYPE_CHECKING:
    from advsynth.pipeline.augmentation import Augmentation as Pipeline


class Stages:
    """The pipelines of one recipe. Where a recipe has no steps there is None.

    Args:
        first: Further steps, which go before all the others.

    Attributes:
        copies: The pipeline of each augmented copy.
        before, after: By condition; under None, those of a sample that gets no weather.
    """

    def __init__(self, recipe: Recipe, categories: Iterable[Mapping[str, Any]] = (), first: Sequence[Any] = ()) -> None:
        classes = list(categories)
        steps: dict[str | None, Any] = {name: recipe.steps(name) for name in recipe.output_conditions}
        steps[None] = recipe.augment.before, recipe.augment.after
        self.copies = {name: _pipeline(copy.steps, classes) for name, copy in recipe.augment.copies.items()}
        self.before = {name: _optional([*first, *before], classes) for name, (before, _) in steps.items()}
        self.after = {name: _optional(after, classes) for name, (_, after) in steps.items()}
        for after in filter(None, self.after.values()):
            check_after(after)

    @property
    def pipelines(self) -> list["Pipeline"]:
        """All of them."""
        return list(filter(None, (*self.copies.values(), *self.before.values(), *self.after.values())))


def _optional(steps: Sequence[Any], categories: list[Mapping[str, Any]]) -> "Pipeline | None":
    return _pipeline(steps, categories) if steps else None


def _pipeline(steps: Sequence[Any], categories: list[Mapping[str, Any]]) -> "Pipeline":
    from advsynth.pipeline.augmentation import Augmentation as Pipeline

    return Pipeline(steps, categories)
