"""What a styliser and then the weather left of each object."""

from dataclasses import asdict, dataclass, replace

from advsynth.rendering import VISIBLE_CONTRAST, ObjectState
from advsynth.stylize.structure import Structure


@dataclass(frozen=True, slots=True)
class StylizedState(ObjectState):
    """An object's state in a stylised image. It is `visible` only if it is `intact` too.

    Attributes:
        structure, intact: See `advsynth.stylize.Structure`.
    """

    structure: float
    intact: bool


def with_structure(state: ObjectState, structure: Structure) -> StylizedState:
    """Add the styliser's part to what the weather did after it. Their losses of contrast multiply."""
    contrast = round(state.contrast * structure.contrast, 4)
    left = replace(state, contrast=contrast, visible=structure.intact and contrast >= VISIBLE_CONTRAST)
    return StylizedState(**asdict(left), structure=structure.score, intact=structure.intact)
