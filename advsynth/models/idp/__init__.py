"""The parts of IDP-YOLOv9. Only `detectors.IdpYolo` needs Ultralytics. Equation numbers are the paper's."""

from advsynth.models.idp.detectors import inner_iou, weather_factors
from advsynth.models.idp.filters import Dlie, FrontEnd, Tra
from advsynth.models.idp.routing import RoutingAttention, RoutingLosses

__all__ = ["Dlie", "FrontEnd", "RoutingAttention", "RoutingLosses", "Tra", "inner_iou", "weather_factors"]
