"""IDP-YOLOv9's parts. None needs Ultralytics but `idp.yolo`. Equation numbers are the paper's."""

from advsynth.models.idp.dlie import Dlie
from advsynth.models.idp.front import FrontEnd
from advsynth.models.idp.inner_iou import inner_iou, weather_factors
from advsynth.models.idp.routing import RoutingAttention, RoutingLosses
from advsynth.models.idp.tra import Tra

__all__ = ["Dlie", "FrontEnd", "RoutingAttention", "RoutingLosses", "Tra", "inner_iou", "weather_factors"]
