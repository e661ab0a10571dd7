"""Until synthesis, evaluation and training have moved to `LabelLayout`."""

from typing import Any

from advsynth.datasets.formats.yolo import YoloLayout, class_index, split_folders, yolo_layout  # noqa: F401


def label_text(image: Any, annotations: Any, layout: YoloLayout) -> str:
    return b"".join(layout.image_files(image, annotations).values()).decode()


def validation_split(splits: Any) -> str:
    return split_folders(splits)["val"].removeprefix("images/")


def data_yaml(layout: YoloLayout, splits: Any) -> str:
    return layout.dataset_files(splits)["data.yaml"].decode()
