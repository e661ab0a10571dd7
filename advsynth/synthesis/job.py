"""From a source and the user's choices to a run that is ready to start. Writes nothing."""

import os
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import cv2

import advsynth
from advsynth.checks import whole_number
from advsynth.datasets import Dataset, Problem, read_dataset
from advsynth.datasets.privacy import strip_private
from advsynth.datasets.yolo import YoloLayout, yolo_layout
from advsynth.depth import DepthProvider, DepthSettings
from advsynth.depth.maps import open_folders
from advsynth.errors import InputError
from advsynth.files import source_digest
from advsynth.models.devices import resolve_device
from advsynth.pipeline.stages import Stages
from advsynth.recipes import Recipe
from advsynth.stylize.step import Stylizers, prepare_stylizers, wanted_stylizers
from advsynth.synthesis.options import Options
from advsynth.synthesis.plan import Task, choose_splits, digest, make_plan

# The code that shapes the bytes of an image or its record. What the readers and the plan decide is in each task's key,
# so a fix to them, or to running, resuming or the card, does not keep a stopped run from resuming.
_SHAPING = (
    *(f"{name}/**/*.py" for name in ("scene", "weather", "rendering", "depth", "augment")),
    *(f"datasets/{name}.py" for name in ("coco", "headers", "masks", "photos", "pixels", "yolo")),
    *("recipes/sampling.py", "recipes/values.py", "synthesis/layers.py", "synthesis/making.py"),
)
_SHAPING_STYLES = ("stylize/**/*.py", "models/cyclegan*.py", "models/style_features.py")


@dataclass(frozen=True, slots=True)
class Job:
    """What all the tasks of a run share. Small and picklable.

    Attributes:
        root: The source's folder.
        yolo: How YOLO labels are written, if they are.
        device: The torch device to render on; None for the Numba kernels.
        stylizers: They alone hold the paths of their files, which `recipe` only names.
    """

    root: Path
    recipe: Recipe
    options: Options
    provider: DepthProvider
    categories: list[dict[str, Any]]
    yolo: YoloLayout | None
    device: str | None
    stylizers: Stylizers

    @property
    def layers(self) -> bool:
        """Whether the layers are written."""
        return self.options.layers or self.recipe.layers

    @property
    def has_steps(self) -> bool:
        """Whether the recipe has Albumentations steps."""
        recipe = self.recipe
        return bool(recipe.augment.copies) or any(any(recipe.steps(name)) for name in recipe.conditions)

    @property
    def backend(self) -> str:
        """What renders, as the records name it."""
        return f"torch-{self.device.partition(':')[0]}" if self.device else "numba"

    def versions(self) -> dict[str, str]:
        """The versions, on this machine, of what shapes the bytes."""
        names = ["numpy", "numba", "scipy", "pillow"]
        names += ["albumentations"] if self.has_steps else []
        names += ["torch"] if self.device or self.stylizers or self.provider.needs_inference else []
        names += ["transformers"] if self.provider.needs_inference else []
        code = source_digest(*(_SHAPING + _SHAPING_STYLES if self.stylizers else _SHAPING))[:12]
        ours = {"advsynth": advsynth.__version__, "advsynth source": code, "opencv": cv2.__version__}
        # What follows a plus names the build, which may differ between a login node and a GPU node.
        return ours | {name: metadata.version(name).partition("+")[0] for name in names}

    def depth_record(self) -> dict[str, Any]:
        """Where depth comes from, and the user's settings for it."""
        return self.provider.describe() | {"settings": self.provider.settings.to_record()}

    def identity(self) -> dict[str, Any]:
        """What two runs must share for their images to lie in one folder. The keys are words for the user."""
        recipe = {key: value for key, value in self.recipe.to_record().items() if key not in ("name", "description")}
        return {
            "recipe": digest(recipe),
            **{name.replace("_", " "): value for name, value in asdict(self.options).items()},
            "layers": self.layers,
            "backend": self.backend,
            "depth": digest(self.depth_record()),
            "styliser's weights, styles or device": digest(self.stylizers.to_record()),
            "classes": digest([self.categories, self.yolo and asdict(self.yolo)]),
            "versions": self.versions(),
        }


@dataclass(frozen=True, slots=True)
class Planned:
    """A run that is ready to start.

    Attributes:
        src: The source as the user named it, made absolute.
        splits: The split of every photograph, also of those past the limit.
    """

    src: Path
    dataset: Dataset
    splits: dict[str, str]
    limit: int | None
    job: Job
    tasks: list[Task]


def plan_run(
    src: str | os.PathLike[str],
    recipe: Recipe,
    options: Options,
    depth: DepthSettings,
    limit: int | None = None,
    *,
    on_cluster: bool = False,
) -> Planned:
    """Read the source and settle everything that could stop the run before its first image."""
    if limit is not None:
        limit = whole_number("the limit", limit, 1, 10**9)
    on_torch = options.backend == "torch"
    device = _torch_device(depth.device, on_cluster) if wanted_stylizers(recipe) or on_torch else "cpu"
    dataset = read_dataset(Path(src), orientation=options.orientation)
    splits = choose_splits(dataset, recipe, options)
    photographs = {record.path: splits[record.source] for record in dataset.images}
    stylizers = prepare_stylizers(recipe, photographs, device)
    recipe = stylizers.without_paths(recipe)
    provider = DepthProvider(dataset, _needed_depth(depth, dataset, recipe, options))
    strip_private(dataset)
    dataset.problems += [
        Problem("label that an earlier run dropped as invisible", record.source, lost=True)
        for record in dataset.images
        for _ in record.extra.get("advsynth", {}).get("dropped", ())
    ]
    layout = yolo_layout(dataset) if options.format == "yolo" else None
    job = Job(
        dataset.root, recipe, options, provider, dataset.categories, layout, device if on_torch else None, stylizers
    )
    stages = Stages(recipe, job.categories)
    if job.layers and any(after and after.moves_pixels for after in stages.after.values()):
        raise InputError("the layers would not fit an image that is moved after the weather; move it in `before`")
    mosaics = any(pipeline.needs_partners for pipeline in stages.pipelines)
    tasks = make_plan(dataset, splits, recipe, options.seed, limit, mosaics=mosaics)
    return Planned(Path(src).resolve(), dataset, splits, limit, job, tasks)


def _needed_depth(depth: DepthSettings, dataset: Dataset, recipe: Recipe, options: Options) -> DepthSettings:
    """Where no pixel depends on depth, ``auto`` fetches no model: it would only give the labels their distances."""
    renders = options.layers or recipe.layers or any(each.effects for each in recipe.conditions.values())
    if renders or depth.source != "auto" or open_folders(dataset, None, depth.unit):
        return depth
    return replace(depth, source="geometry")


def _torch_device(name: str, on_cluster: bool) -> str:
    if not on_cluster:
        return str(resolve_device(name))
    if name == "auto":
        raise InputError("on a cluster, --backend torch and stylisers need --device cuda or cpu, so that workers agree")
    return name
