"""Faster R-CNN: torchvision's network on a timm ResNet."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field
from torch import Tensor
from torchvision.models.detection.faster_rcnn import FasterRCNN, FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from advsynth.models.backbone import FrozenStages, Pyramid, PyramidWidth, ResNetDetector, ResNetFeatures
from advsynth.models.detector import MAX_DETECTIONS, BoxTarget, Detections, InputSize, as_float, keep_float


class FasterRcnn(ResNetDetector):
    """Faster R-CNN with a feature pyramid.

    Args:
        backbone, frozen_stages, freeze_norm: See `ResNetFeatures`.
        width: Channels of the pyramid; the box head is four times as wide.
        proposals: Regions that the second stage sees in each image: this many in prediction, about half in training.
    """

    class_layers = (".box_predictor.",)

    def __init__(
        self,
        class_names: Sequence[str],
        input_size: InputSize = 640,
        backbone: str = "resnet50",
        width: PyramidWidth = 256,
        proposals: Annotated[int, Field(ge=16, le=10_000)] = 1000,
        frozen_stages: FrozenStages = 0,
        freeze_norm: bool = False,
    ) -> None:
        resnet = {"backbone": backbone, "frozen_stages": frozen_stages, "freeze_norm": freeze_norm}
        super().__init__("faster-rcnn", class_names, input_size, width=width, proposals=proposals, **resnet)
        self.net = FasterRCNN(
            Pyramid(ResNetFeatures(backbone, frozen_stages, freeze_norm), 0, width, LastLevelMaxPool()),
            box_head=TwoMLPHead(width * 7 * 7, 4 * width),
            box_predictor=FastRCNNPredictor(4 * width, len(class_names) + 1),
            rpn_post_nms_top_n_train=2 * proposals,
            rpn_post_nms_top_n_test=proposals,
            box_batch_size_per_image=round(0.512 * proposals),
            box_score_thresh=0.01,
            box_detections_per_img=MAX_DETECTIONS,
        )
        keep_float(self.net.rpn.head, self.net.roi_heads.box_predictor)

    def padded_loss(self, images: Tensor, targets: Sequence[BoxTarget]) -> dict[str, Tensor]:
        """The class and box losses of both stages."""
        # torchvision keeps label 0 for the background.
        _, losses = self._run(images, [{"boxes": one["boxes"], "labels": one["labels"] + 1} for one in targets])
        return {name.removeprefix("loss_"): value for name, value in losses.items()}

    def padded_predict(self, images: Tensor) -> list[Detections]:
        detections, _ = self._run(images, None)
        return [Detections(one["boxes"], one["scores"], one["labels"] - 1) for one in detections]

    def _run(self, images: Tensor, targets: list[BoxTarget] | None) -> tuple[list[Any], dict[str, Tensor]]:
        """torchvision's forward pass without its resizing, which would also undo the batch's memory layout."""
        sizes = [(images.shape[-2], images.shape[-1])] * len(images)
        levels = as_float(self.net.backbone(images))  # Anchors take the features' type.
        proposals, first = self.net.rpn(ImageList(images, sizes), levels, targets)
        detections, second = self.net.roi_heads(levels, proposals, sizes, targets)
        return detections, first | second
