"""The depth options that several commands share.

A command declares them with these defaults and hands them to `depth_settings`::

    depth: DepthOption = "auto", depth_unit: DepthUnitOption = None, device: DeviceOption = "auto",
    camera_height: CameraHeightOption = None, camera_pitch: CameraPitchOption = None, fov: FovOption = None,
    object_size: ObjectSizeOption = None, near: NearOption = None, far: FarOption = None
"""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from advsynth.errors import InputError

if TYPE_CHECKING:
    from advsynth.depth import DepthSettings


def _option(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Depth")


DepthOption = Annotated[
    str,
    _option(
        "--depth",
        "SOURCE",
        "auto (the dataset's depth/ maps, else depth-anything-v2), geometry (no download), depth-anything-v2 "
        "(-base, -large, -metric), a hub id, a model folder or a folder of depth maps.",
    ),
]
DepthUnitOption = Annotated[
    str | None,
    _option("--depth-unit", "UNIT", "What depth maps hold: m, cm, mm, kitti, metres per unit, inverse or disparity."),
]
DeviceOption = Annotated[
    str, typer.Option("--device", metavar="DEVICE", help="Where networks run: auto, cpu, cuda, cuda:N or mps.")
]
CameraHeightOption = Annotated[
    float | None, _option("--camera-height", "METRES", "Height above the ground. Overrides the photograph's metadata.")
]
CameraPitchOption = Annotated[float | None, _option("--camera-pitch", "DEGREES", "0 is level, -90 is straight down.")]
FovOption = Annotated[float | None, _option("--fov", "DEGREES", "Field of view across the image's longer side.")]
ObjectSizeOption = Annotated[
    list[str] | None, _option("--object-size", "CLASS=METRES", "Height of a labelled class, as in car=1.5. Repeatable.")
]
NearOption = Annotated[float | None, _option("--near", "METRES", "Distance to assume for the nearest things.")]
FarOption = Annotated[float | None, _option("--far", "METRES", "Distance to assume for the farthest things but sky.")]


def depth_settings(
    depth: str = "auto",
    depth_unit: str | None = None,
    device: str = "auto",
    camera_height: float | None = None,
    camera_pitch: float | None = None,
    fov: float | None = None,
    object_size: list[str] | None = None,
    near: float | None = None,
    far: float | None = None,
) -> "DepthSettings":
    """Check the options and gather them."""
    from advsynth.depth import DepthSettings

    camera = {"height_m": camera_height, "pitch_deg": camera_pitch, "fov_deg": fov}
    return DepthSettings(
        source=depth,
        unit=depth_unit,
        device=device,
        camera={name: value for name, value in camera.items() if value is not None},
        object_sizes=dict(_object_size(text) for text in object_size or ()),
        near_m=near,
        far_m=far,
    )


def _object_size(text: str) -> tuple[str, float]:
    name, _, height = (part.strip() for part in text.partition("="))
    problem = InputError(f"--object-size takes one class and its height in metres, as in car=1.5, not {text!r}")
    if not name:
        raise problem
    try:
        return name, float(height.removesuffix("m"))
    except ValueError:
        raise problem from None
