"""A contact sheet of a few photographs in a recipe's weather, to look at before a run."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from advsynth.datasets import Dataset, ImageRecord
from advsynth.depth import DepthProvider, DepthSettings
from advsynth.depth.arrays import resize
from advsynth.errors import InputError, OutputError
from advsynth.files import LITTER, write_whole
from advsynth.models.devices import resolve_device
from advsynth.pipeline.loading import Photos
from advsynth.pipeline.sample import Partners, Sample, weather_sample
from advsynth.pipeline.stages import Stages
from advsynth.progress import OnProgress, quiet
from advsynth.recipes import Draw, Recipe, bare_laws, draw, sample_seed
from advsynth.reports.captions import weather_caption
from advsynth.reports.depth_picture import depth_picture
from advsynth.reports.drawing import encoded, legible
from advsynth.reports.sheet import Tile, contact_sheet, tile_boxes
from advsynth.stylize.step import Painter, prepare_stylizers, wanted_stylizers

_TILE_WIDTH = 420
_WEATHER_COLUMNS = 3
_MOST_TILES = 600
_DRAWS_TO_RANK = 40
_SPARE_PHOTOGRAPHS = 3
# Whose styles a preview draws from.
_SPLIT = "train"
_SUFFIXES = {".jpg": ".jpg", ".jpeg": ".jpg", ".png": ".png"}
# Readers pass over a folder that holds this, so a preview inside a source is never taken for a photograph.
_MARK = ".advsynth-report"


@dataclass(frozen=True, slots=True)
class Preview:
    """A written contact sheet.

    Attributes:
        shown: The photographs on it.
        skipped: Why each that was tried could not be used.
    """

    path: Path
    shown: list[str]
    skipped: list[str]


def write_preview(
    dataset: Dataset,
    out: Path,
    recipe: Recipe,
    settings: DepthSettings | None = None,
    *,
    images: int = 2,
    seed: int = 0,
    plain: bool = False,
    on_progress: OnProgress = quiet,
) -> Preview:
    """Show `images` photographs, chosen by `seed`, with their depth and in each condition at several strengths.

    Args:
        out: A ``.jpg`` or ``.png`` file, or a folder to put ``preview.jpg`` in.
        plain: Render the bare laws, without light, ground or patches.
    """
    path = _destination(out, dataset)
    recipe = bare_laws(recipe) if plain else recipe
    device = str(resolve_device(settings.device if settings else "auto")) if wanted_stylizers(recipe) else "cpu"
    stylizers = prepare_stylizers(recipe, {dataset.images[0].path: _SPLIT}, device)
    painter = _Painter(recipe, Stages(recipe, dataset.categories), Painter(stylizers), dataset.class_names, seed)
    if min(images, len(dataset.images)) * (_WEATHER_COLUMNS * len(recipe.conditions) + 2) > _MOST_TILES:
        raise InputError(f"a sheet holds at most {_MOST_TILES} pictures; ask for fewer --images")
    records = _candidates(dataset.images, seed, images + _SPARE_PHOTOGRAPHS)
    provider = DepthProvider(dataset, settings)
    provider.prepare(records, on_progress)
    photos = Photos(records, provider)
    rows: list[list[Tile | None]] = []
    shown, skipped = [], []
    for index, record in enumerate(records):
        try:
            sample = photos.load(index)
        except InputError as error:
            skipped.append(str(error))
            continue
        rows += painter.rows(sample, partial(photos.partner, index))
        shown.append(record.source)
        on_progress("preview", len(shown), min(images, len(records)))
        if len(shown) == images:
            break
    if not shown:
        raise InputError(f"no photograph could be previewed: {skipped[0] if skipped else 'there are none'}")
    if path != out:
        write_whole(out / _MARK, b"")
    write_whole(path, encoded(contact_sheet(rows, _TILE_WIDTH), _SUFFIXES[path.suffix.lower()]))
    return Preview(path, shown, skipped)


@dataclass(frozen=True, slots=True)
class _Painter:
    recipe: Recipe
    stages: Stages
    stylizers: Painter
    class_names: Mapping[int, str]
    seed: int

    def rows(self, sample: Sample, partners: Partners) -> list[list[Tile | None]]:
        """The photograph and its depth down the left, and its weathers beside them."""
        depth = sample.depth
        left: list[Tile | None] = [
            self._tile(sample, "clear", sample.source, named=True),
            Tile(depth_picture(_small(sample.inverse_depth)), "depth", f"{depth.source}, scale: {depth.scale_source}"),
        ]
        tiles, veil = [], None
        for drawn in self._draws(sample.source):
            before, after = self.stages.before[drawn.condition], self.stages.after[drawn.condition]
            stylize, stylizer = self.stylizers.for_sample(drawn.condition, _SPLIT, drawn.seed)
            done = weather_sample(
                sample, drawn, before=before, after=after, blend=self.recipe.blend, partners=partners, stylize=stylize
            )
            visible = [state.visible for state in done.states]
            steps = [*([stylizer["method"]] if stylizer else []), *done.sample.applied]
            note = weather_caption([effect.to_record() for effect in drawn.effects], steps)
            counted = f"{note}; {sum(visible)} of {len(visible)} objects visible" if visible else note
            tiles.append(self._tile(done.sample, drawn.condition, counted, visible))
            if len(tiles) == 2 and done.rendered.airlight:
                grey = Image.fromarray((_small(done.rendered.transmission) * 255).round().astype(np.uint8))
                veil = Tile(grey.convert("RGB"), "transmission", f"of {note}: white is clear, black is all veil")
        for name, pipeline in self.stages.copies.items():
            copy = pipeline(sample, sample_seed(self.seed, sample.source, name, 0), partners)
            tiles.append(self._tile(copy, f"copy: {name}", " + ".join(copy.applied)))
        if len(tiles) <= _WEATHER_COLUMNS:
            return [[*left, *tiles]] if len(tiles) < _WEATHER_COLUMNS else [left, list(tiles)]
        left += [veil] + [None] * len(tiles)
        starts = range(0, len(tiles), _WEATHER_COLUMNS)
        return [[left[row], *tiles[start : start + _WEATHER_COLUMNS]] for row, start in enumerate(starts)]

    def _draws(self, source: str) -> Iterator[Draw]:
        """Of a condition whose strength varies, a light, a middling and a heavy draw; of any other, one."""
        for name, condition in self.recipe.conditions.items():
            if condition.effects or condition.stylize or any(self.recipe.steps(name)):
                seeds = (sample_seed(self.seed, source, name, variant) for variant in range(_DRAWS_TO_RANK))
                ranked = sorted((draw(self.recipe, seed, name) for seed in seeds), key=_extinction)
                varies = _extinction(ranked[0]) < _extinction(ranked[-1])
                yield from (ranked[0], ranked[len(ranked) // 2], ranked[-1]) if varies else ranked[:1]

    def _tile(
        self, sample: Sample, title: str, note: str, visible: Sequence[bool] | None = None, *, named: bool = False
    ) -> Tile:
        labels = [self._label(annotation.category_id) for annotation in sample.annotations] if named else []
        boxes = tile_boxes(sample.boxes.tolist(), sample.size, visible or [True] * len(sample.annotations), labels)
        return Tile(Image.fromarray(_small(sample.pixels)), title, note, boxes)

    def _label(self, category_id: int) -> str:
        name = legible(self.class_names[category_id])
        return f"class {category_id}" if "?" in name else name


def _extinction(drawn: Draw) -> float:
    return sum(getattr(effect, "beta", 0.0) for effect in drawn.effects)


def _small(array: NDArray) -> NDArray:
    height, width = array.shape[:2]
    scale = min(_TILE_WIDTH / width, 2 * _TILE_WIDTH / height)
    return resize(array, (max(round(width * scale), 1), max(round(height * scale), 1)))


def _candidates(records: Sequence[ImageRecord], seed: int, count: int) -> list[ImageRecord]:
    """Photographs in an order that the seed fixes, those with objects first."""
    shuffled = random.Random(seed).sample(records, len(records))
    return sorted(shuffled, key=lambda record: not record.annotations)[:count]


def _destination(out: Path, dataset: Dataset) -> Path:
    if out.suffix.lower() not in _SUFFIXES:
        if out.suffix and not out.is_dir():
            raise InputError(f"--out takes a .jpg or .png file, or a folder, not {out}")
        if out.is_file():
            raise OutputError(f"{out} is a file; --out takes a .jpg or .png file, or a folder")
        if out.is_dir() and not (out / _MARK).is_file() and {path.name for path in out.iterdir()} - LITTER:
            raise OutputError(f"{out} holds files that `advsynth preview` did not write; choose another --out")
        return out / "preview.jpg"
    place = out.resolve()
    # Beside a single photograph is fine. Among a folder's photographs, the next run would read it as one of them.
    folders = {record.path.parent for record in dataset.images} if len(dataset.images) > 1 else set()
    if place.parent in {folder.resolve() for folder in folders} or place == dataset.images[0].path.resolve():
        raise OutputError(f"{out} would lie among the source's photographs; put it somewhere else")
    return out
