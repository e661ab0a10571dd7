"""Until training has moved."""

from advsynth.evaluation.leakage import record_hashes, source_hashes

__all__ = ["record_hashes", "source_hashes"]
