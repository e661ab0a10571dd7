"""The options that `evaluate` and `stress` share, and the warnings that both give."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from advsynth.cli.console import warn
from advsynth.errors import InputError

MODEL_HELP = (
    "A checkpoint of `advsynth train`, a transformers hub id or folder, an Ultralytics .pt, or module:function."
)
ENHANCER_HELP = "dark-channel, an enhancer from `advsynth train`, or module:name for a torch module of your own."
SKIPPED_STATUS = 1


def _model(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Model")


def _scoring(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Scoring")


DatasetArgument = Annotated[Path, typer.Argument(help="A labelled dataset: its folder or its annotation file.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the report as JSON, and nothing else.")]
ClassMapOption = Annotated[
    list[str] | None,
    _model("--class-map", "MODEL=DATASET", "Pair classes whose names differ, as in motorbike=motorcycle. Repeatable."),
]
EnhancerOption = Annotated[str | None, _model("--enhancer", "MODEL", f"Restore each image first: {ENHANCER_HELP}")]
PrecisionOption = Annotated[str, _model("--precision", "TYPE", "fp32, or bf16 or fp16 for the backbone and encoder.")]
ImageSizeOption = Annotated[
    int | None, _model("--image-size", "PIXELS", "The longer side that the network sees. Default: the model's own.")
]
BatchSizeOption = Annotated[int | None, _model("--batch-size", "N", "Default: 1 on the CPU, 8 on a GPU.")]
SplitOption = Annotated[
    str | None, _scoring("--split", "NAME", "A split, or all. Default: test if it has labels, else val, else all.")
]
ClassOption = Annotated[list[str] | None, _scoring("--class", "NAME", "Score only this class. Repeatable.")]
LimitOption = Annotated[int | None, _scoring("--limit", "N", "At most this many photographs, from all over the split.")]
OrientationOption = Annotated[
    str, _scoring("--orientation", "POLICY", "Which way up the labels were drawn: auto, exif, stored or ignore.")
]
ConfidenceOption = Annotated[
    float, _scoring("--confidence", "SCORE", "The least confidence that counts in precision, recall and pictures.")
]
MaxDetectionsOption = Annotated[
    int | None,
    _scoring("--max-detections", "N", "Kept for a class on an image. Default: 100, or more where labels are denser."),
]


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


def warn_of_faults(skipped: list[dict[str, str]], problems: Mapping[str, int]) -> None:
    """Name the images that were left out, and what reading the labels repaired."""
    for image in skipped[:10]:
        warn(f"skipped {image['source']}: {image['reason']}")
    if skipped[10:]:
        warn(f"skipped {len(skipped) - 10:,} more images")
    for kind, count in problems.items():
        if not any(kind == image["reason"] for image in skipped):
            warn(f"in the dataset: {count:,} x {kind}")


def warn_of_gaps(report: Mapping[str, Any]) -> None:
    """Name the faults of the dataset, images that the model has learned, and the classes without a partner."""
    warn_of_faults(report["skipped"], report["dataset"]["problems"])
    if report["trained_on"]:
        warn(
            f"the model was trained on {report['trained_on']:,} of these images, which flatters it; "
            "give the val.json in its run folder as the dataset to score only those held out"
        )
    classes = report["classes"]
    if classes["dataset_only"]:
        names = ", ".join(classes["dataset_only"])
        warn(f"the model never names {names}, so those labels count as misses (see --class-map and --class)")
    if unused := classes["model_only"]:
        names = ", ".join(unused[:6]) + (f" and {len(unused) - 6} more" if unused[6:] else "")
        warn(f"the dataset has no {names}, so those detections are left out")
