"""Moved."""

from advsynth.models.enhancers.dcpdn import EdgeLoss, JointDiscriminator, l2_norms  # noqa: F401
