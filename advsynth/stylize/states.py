"""Moved to `advsynth.stylize.structure`; goes when the pipeline imports it from there."""

from advsynth.stylize.structure import with_structure

__all__ = ["with_structure"]
