"""A recipe's Albumentations steps, built and checked. A recipe with none does not import Albumentations."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from advsynth.augment.sample import check_after
from advsynth.errors import InputError
from advsynth.recipes import Recipe, Step

if TYPE_CHECKING:
    from advsynth.augment.pipeline import Pipeline


class Steps:
    """The pipelines of a recipe.

    Attributes:
        copies: By the name of the augmented copy.
        before, after: By condition, for those that have steps.
    """

    def __init__(self, recipe: Recipe, categories: list[dict[str, Any]], layers: bool) -> None:
        def build(steps: Sequence[Step]) -> "Pipeline":
            from advsynth.augment.pipeline import Pipeline

            return Pipeline(steps, categories)

        around = {condition: recipe.steps(condition) for condition in recipe.output_conditions}
        self.copies = {name: build(copy.steps) for name, copy in recipe.augment.copies.items()}
        self.before = {condition: build(before) for condition, (before, _) in around.items() if before}
        self.after = {condition: build(after) for condition, (_, after) in around.items() if after}
        for pipeline in self.after.values():
            check_after(pipeline)
            if layers and pipeline.moves_pixels:
                raise InputError("the layers would not fit an image that is moved after the weather; use `before`")

    @property
    def need_partners(self) -> bool:
        """Whether a step uses other photographs, as a mosaic does."""
        return any(each.needs_partners for group in (self.copies, self.before, self.after) for each in group.values())
