"""The options that `evaluate` and `stress` share, and the warnings that both give."""

from collections.abc import Mapping
from typing import Annotated, Any

from advsynth.cli import options
from advsynth.cli.console import warn, warn_of_skipped
from advsynth.errors import InputError
from advsynth.reports.formatting import counted

ENHANCER_HELP = "dark-channel, an enhancer from `advsynth train`, or module:name for a torch module of your own."

_model, _scoring = options.panel("Model"), options.panel("Scoring")

DETECTOR = _model(
    "--model",
    "MODEL",
    "A checkpoint of `advsynth train`, a transformers hub id or folder, an Ultralytics .pt, or module:function.",
)
IncludeTrainedOption = Annotated[
    bool, options.reading("--include-trained", None, "Also score images that the checkpoint was trained on.")
]


def scoring_arguments(
    split: Annotated[
        str | None,
        options.reading("--split", "NAME", "Only this split, or all. Default: test if labelled, else val, else all."),
    ] = None,
    limit: options.LimitOption = None,
    include_trained: IncludeTrainedOption = False,
    orientation: options.OrientationOption = "auto",
    classes: Annotated[list[str] | None, _scoring("--class", "NAME", "Score only this class. Repeatable.")] = None,
    confidence: Annotated[
        float, _scoring("--confidence", "SCORE", "The least confidence that counts in precision, recall and pictures.")
    ] = 0.25,
    max_detections: Annotated[
        int | None,
        _scoring("--max-detections", "N", "Kept for a class on an image. Default: 100, or more for denser labels."),
    ] = None,
    enhancer: Annotated[str | None, _model("--enhancer", "MODEL", f"Restore each image first: {ENHANCER_HELP}")] = None,
    class_map: Annotated[
        list[str] | None,
        _model("--class-map", "MODEL=DATASET", "Pair two class names, as in motorbike=motorcycle. Repeatable."),
    ] = None,
    image_size: Annotated[
        int | None,
        _model("--image-size", "PX", "The long side that the network sees. Default: the model's own.", "--size"),
    ] = None,
    batch_size: Annotated[
        int | None, options.running("--batch-size", "N", "Images at once. Default: 1 on the CPU, 8 on a GPU.")
    ] = None,
    precision: Annotated[
        str, options.running("--precision", "TYPE", "fp32, or bf16 or fp16 for the backbone and encoder.")
    ] = "fp32",
    device: options.DeviceOption = "auto",
) -> dict[str, Any]:
    """The options, which `evaluate` and `stress` take as keyword arguments of the same names."""
    return locals() | {"class_map": parse_class_map(class_map)}


def parse_class_map(texts: list[str] | None) -> dict[str, str]:
    """From ``a=b``, or ``a=b,c=d``. A name may hold commas where its option has only one pair."""
    pairs: dict[str, str] = {}
    for text in texts or ():
        for pair in text.split(",") if text.count("=") > 1 else [text]:
            theirs, _, ours = (part.strip() for part in pair.partition("="))
            if not (theirs and ours):
                raise InputError(
                    f"--class-map takes MODEL_CLASS=DATASET_CLASS, as in motorbike=motorcycle, not {pair!r}"
                )
            if pairs.setdefault(theirs, ours) != ours:
                raise InputError(f"--class-map pairs {theirs!r} with both {pairs[theirs]!r} and {ours!r}")
    return pairs


def heading(report: Mapping[str, Any], images: int) -> str:
    """What was scored on what."""
    dataset = report["dataset"]
    return f"{report['model']['name']} on {dataset['name']}, split {dataset['split']}: {counted(images, 'image')}\n"


def warn_of_unscored(report: Mapping[str, Any], problems: Mapping[str, int]) -> None:
    """Name the images that were left out, and what reading the labels repaired."""
    skipped = report["skipped"]
    warn_of_skipped([f"{image['source']}: {image['reason']}" for image in skipped], "--json")
    if count := report["left_out_as_trained"]:
        warn(f"left out {counted(count, 'image')} that the model was trained on; see --include-trained")
    for kind, count in problems.items():
        if not any(kind == image["reason"] for image in skipped):
            warn(f"in the dataset: {count:,} x {kind}")


def warn_of_gaps(report: Mapping[str, Any]) -> None:
    """Name the faults of the dataset, the images that the model was trained on, and the classes without a match."""
    from advsynth.evaluation.classes import listed

    warn_of_unscored(report, report["dataset"]["problems"])
    if count := report["trained_on"]:
        warn(f"the model was trained on {count:,} of these images, which flatters it")
    classes = report["classes"]
    if classes["dataset_only"]:
        names = ", ".join(classes["dataset_only"])
        warn(f"the model never names {names}, so those labels count as misses (see --class-map and --class)")
    if unused := classes["model_only"]:
        warn(f"the dataset has no {listed(unused)}, so those detections are left out")
