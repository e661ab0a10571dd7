"""Stylisers as a step of a recipe: settled before a run, recorded, and loaded once by each worker."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from advsynth.depth.arrays import Pixels
from advsynth.errors import AdvsynthError, InputError
from advsynth.files import file_hash
from advsynth.recipes import Recipe, Stylize, set_stylizers
from advsynth.stylize.styles import Style, Styles, read_styles

StylizeImage = Callable[..., Pixels]

# Peak memory for each pixel that a network works on: VGG19's maps with L-BFGS's history, or the generator's.
_TRANSFER_BYTES = 3_500
_GENERATOR_BYTES = 1_200
_LARGEST_BAND_PX = 1024**2
_CARRYING_BYTES = 40
_MISSING = {
    "style-transfer": "--styles FOLDER, with images of real weather",
    "cyclegan": "--generator FILE, which `advsynth train cyclegan` makes",
}


@dataclass(frozen=True, slots=True)
class ConditionStylizer:
    """One condition's styliser. `model` describes its network, and `path` is that of its styles or generator."""

    settings: Stylize
    model: dict[str, Any]
    path: Path
    styles: Styles | None


@dataclass(frozen=True, slots=True)
class Stylizers:
    """Those of a recipe, by condition, with the device that they run on. Picklable: it holds no network."""

    by_condition: dict[str, ConditionStylizer] = field(default_factory=dict)
    device: str | None = None

    def __bool__(self) -> bool:
        return bool(self.by_condition)

    @property
    def paths(self) -> list[Path]:
        """The styles and generators that they read."""
        return [each.path for each in self.by_condition.values()]

    def to_record(self) -> dict[str, Any]:
        """All that shapes their output beyond the recipe. It holds no path."""
        return {
            name: {"method": each.settings.method, "model": each.model, "device": str(self.device).partition(":")[0]}
            | ({"styles": each.styles.to_record()} if each.styles else {})
            for name, each in self.by_condition.items()
        }

    def credits(self) -> list[dict[str, Any]]:
        """The name, role and licence of each network and each folder of styles."""
        rows = []
        for each in self.by_condition.values():
            role = "style transfer's features" if each.styles else "CycleGAN generator"
            rows.append((each.model["name"], role, each.model["licence"]))
            if each.styles:
                rows.append((each.path.name, "style images", each.styles.licence))
        return [dict(zip(("name", "role", "licence"), row, strict=True)) for row in dict.fromkeys(rows)]

    def notes(self) -> list[str]:
        """What the user and the card's reader should know."""
        notes = []
        for each in self.by_condition.values():
            if each.styles and (skipped := each.styles.skipped):
                notes.append(f"{len(skipped):,} style image(s) were left out, such as {skipped[0]}")
            if each.styles and each.settings.share_styles and len(each.styles.by_split) > 1:
                notes.append("the splits share their style images, which can inflate scores")
        return list(dict.fromkeys(notes))

    def without_paths(self, recipe: Recipe) -> Recipe:
        """The recipe as it may be published: each file and folder by its last name."""
        for name, each in self.by_condition.items():
            if each.styles:
                recipe = set_stylizers(recipe, name, styles=each.path.name, features=each.model["name"])
            else:
                recipe = set_stylizers(recipe, name, generator=each.path.name)
        return recipe

    def needs_bytes(self, width: int, height: int) -> int:
        """About the most host memory that stylising one such image takes."""
        most = 0.0
        for each in self.by_condition.values() if self.device == "cpu" else ():
            side = each.settings.working_size_px if each.styles else each.settings.size or max(width, height)
            pixels = width * height * min(1.0, side / max(width, height)) ** 2
            needed = pixels * _TRANSFER_BYTES if each.styles else min(pixels, _LARGEST_BAND_PX) * _GENERATOR_BYTES
            most = max(most, needed)
        return round(most) + bool(self) * _CARRYING_BYTES * width * height


def wanted_stylizers(recipe: Recipe) -> dict[str, Stylize]:
    """The recipe's stylisers by condition. One that lacks its files is an error that names the ways out."""
    wanted = {name: each.stylize for name, each in recipe.conditions.items() if each.stylize}
    missing = {name: _MISSING[each.method] for name, each in wanted.items() if not (each.styles or each.generator)}
    if missing:
        needs = "; ".join(f"the condition {name} needs {advice}" for name, advice in missing.items())
        others = " ".join(f"--condition {name}" for name in recipe.conditions if name not in missing)
        raise InputError(needs + (f". Or make only the others: {others}" if others else ""))
    return wanted


def prepare_stylizers(recipe: Recipe, images: Mapping[Path, str], device: str = "auto") -> Stylizers:
    """Find and check every weight and style, given the split of each image. Without stylisers it does nothing."""
    prepared = {}
    for name, written in wanted_stylizers(recipe).items():
        settings = _located(written)
        path = Path(settings.styles or settings.generator or "")
        styles = read_styles(path, images, share=settings.share_styles) if settings.styles else None
        _, model = _load(settings, "cpu")  # Weights that do not fit should stop the run before it has written anything.
        prepared[name] = ConditionStylizer(settings, model, path, styles)
    return Stylizers(prepared, device if prepared else None)


class StylizerRunner:
    """A worker's side: it loads each network when a sample first needs it."""

    def __init__(self, stylizers: Stylizers) -> None:
        self._stylizers = stylizers
        self._networks: dict[str, StylizeImage] = {}

    def for_sample(self, condition: str, split: str, seed: int) -> tuple[StylizeImage | None, dict[str, Any] | None]:
        """The function that stylises this sample, and what its record says of that; or None twice."""
        prepared = self._stylizers.by_condition.get(condition)
        if prepared is None:
            return None, None
        style = prepared.styles.draw(split, seed) if prepared.styles else None
        record: dict[str, Any] = {"method": prepared.settings.method, "model": prepared.model}
        record |= {"style": style.name, "style_sha256": style.sha256} if style else {}
        return functools.partial(self._stylize, condition, style), record

    def _stylize(self, condition: str, style: Style | None, pixels: Pixels) -> Pixels:
        if condition not in self._networks:
            prepared = self._stylizers.by_condition[condition]
            try:
                self._networks[condition], model = _load(prepared.settings, str(self._stylizers.device))
                if model != prepared.model:
                    raise InputError("its weights changed during the run")
            except InputError as error:  # Not this image's fault, so it ends the run.
                raise AdvsynthError(f"cannot run {prepared.model['name']}: {error}") from error
        with _one_thread():
            return self._networks[condition](pixels, *([style.read().pixels] if style else []))


def _located(settings: Stylize) -> Stylize:
    """With absolute paths, since a worker may have another current folder."""
    paths = settings.model_dump(include={"styles", "generator"}, exclude_none=True)
    if settings.styles and Path(settings.features).expanduser().is_dir():
        paths["features"] = settings.features
    # Links are not followed, so that the names stay the user's own.
    absolute = {key: os.path.normpath(Path(path).expanduser().absolute()) for key, path in paths.items()}
    return settings.model_copy(update=absolute)


def _load(settings: Stylize, device: str) -> tuple[StylizeImage, dict[str, Any]]:
    """The styliser, and the name, revision and licence of its network."""
    from advsynth.stylize.transfer import StyleTransfer
    from advsynth.stylize.translation import CycleGan, generator_file

    if settings.generator is not None:
        generator = CycleGan(settings.generator, size=settings.size, device=device)
        revision = f"sha256:{file_hash(generator_file(settings.generator))!s:.40}"
        return generator, {"name": Path(settings.generator).name, "revision": revision, "licence": None}
    options = settings.model_dump(include={"fast", "size", "steps", "style_weight"})
    transfer = StyleTransfer(settings.features, device=device, **options)
    return transfer, {name: getattr(transfer.files, name) for name in ("name", "revision", "licence")}


@contextmanager
def _one_thread() -> Iterator[None]:
    """Threads change the order of sums, and L-BFGS magnifies that, so the bytes would depend on `--workers`."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
