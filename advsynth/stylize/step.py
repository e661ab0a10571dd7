"""Stylisers as a step of a recipe: settled before a run, recorded, and loaded once by each worker."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advsynth.errors import AdvsynthError, InputError
from advsynth.files import file_hash
from advsynth.recipes import Recipe, Stylize, set_stylizers
from advsynth.stylize.styles import Style, Styles, read_styles

StylizeImage = Callable[[NDArray[np.uint8]], NDArray[np.uint8]]

# Peak memory for each pixel that a network works on: VGG19's maps with L-BFGS's history, or the generator's.
_TRANSFER_BYTES = 3_500
_GENERATOR_BYTES = 1_200
_LARGEST_BAND_PX = 1024**2
_CARRYING_BYTES = 40
_MISSING = {
    "styles": "--styles FOLDER, with images of real weather",
    "generator": "--generator FILE, which `advsynth train cyclegan` makes",
}


@dataclass(frozen=True, slots=True)
class ConditionStylizer:
    """One condition's styliser. `model` has the name, revision and licence of its network."""

    settings: Stylize
    model: dict[str, Any]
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
        return [Path(each.settings.styles or each.settings.generator or "") for each in self.by_condition.values()]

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
                rows.append((_last_part(each.settings.styles), "style images", each.styles.licence))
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
            names = {key: _last_part(getattr(each.settings, key)) for key in _MISSING if each.settings.takes(key)}
            names |= {"features": each.model["name"]} if each.styles else {}
            recipe = set_stylizers(recipe, name, **names)
        return recipe

    def needs_bytes(self, width: int, height: int) -> int:
        """About the most host memory that stylising one such image takes."""
        most = 0.0
        for each in self.by_condition.values() if self.device == "cpu" else ():
            side = each.settings.working_size_px if each.styles else each.settings.size or max(width, height)
            pixels = width * height * min(1.0, side / max(width, height)) ** 2
            most = max(
                most, pixels * _TRANSFER_BYTES if each.styles else min(pixels, _LARGEST_BAND_PX) * _GENERATOR_BYTES
            )
        return round(most) + bool(self) * _CARRYING_BYTES * width * height


def wanted_stylizers(recipe: Recipe) -> dict[str, Stylize]:
    """The recipe's stylisers by condition. One that lacks its files is an error that names the ways out."""
    wanted = {name: each.stylize for name, each in recipe.conditions.items() if each.stylize}
    missing = {
        name: advice
        for name, each in wanted.items()
        for key, advice in _MISSING.items()
        if each.takes(key) and getattr(each, key) is None
    }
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
        styles = read_styles(Path(settings.styles), images, share=settings.share_styles) if settings.styles else None
        prepared[name] = ConditionStylizer(settings, _model(settings), styles)
        _load(settings, "cpu")  # Weights that do not fit should stop the run before it has written anything.
    return Stylizers(prepared, device if prepared else None)


class StylizerRunner:
    """A worker's side: it loads each network when a sample first needs it."""

    def __init__(self, stylizers: Stylizers) -> None:
        self._stylizers = stylizers
        self._networks: dict[str, Callable[..., NDArray[np.uint8]]] = {}

    def for_sample(self, condition: str, split: str, seed: int) -> tuple[StylizeImage | None, dict[str, Any] | None]:
        """The function that stylises this sample, and what its record says of that; or None twice."""
        prepared = self._stylizers.by_condition.get(condition)
        if prepared is None:
            return None, None
        style = prepared.styles.draw(split, seed) if prepared.styles else None
        record: dict[str, Any] = {"method": prepared.settings.method, "model": prepared.model}
        record |= {"style": style.name, "style_sha256": style.sha256} if style else {}
        return functools.partial(self._stylize, condition, style), record

    def _stylize(self, condition: str, style: Style | None, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        if condition not in self._networks:
            prepared = self._stylizers.by_condition[condition]
            try:
                self._networks[condition] = _load(prepared.settings, str(self._stylizers.device))
                if _model(prepared.settings) != prepared.model:
                    raise InputError("its weights changed during the run")
            except InputError as error:  # Not this image's fault, so it ends the run.
                raise AdvsynthError(f"cannot run {prepared.model['name']}: {error}") from error
        with _one_thread():
            return self._networks[condition](pixels, *([style.read().pixels] if style else []))


def _located(settings: Stylize) -> Stylize:
    """With absolute paths, since a worker may have another current folder."""
    paths = {key: getattr(settings, key) for key in _MISSING if settings.takes(key)}
    if settings.takes("features") and Path(settings.features).expanduser().is_dir():
        paths["features"] = settings.features
    # Links are not followed, so that the names stay the user's own.
    return settings.model_copy(
        update={key: os.path.normpath(Path(path).expanduser().absolute()) for key, path in paths.items()}
    )


def _last_part(path: str | None) -> str:
    return Path(path or "").name


def _model(settings: Stylize) -> dict[str, Any]:
    from advsynth.stylize.transfer import feature_files
    from advsynth.stylize.translation import generator_file

    if settings.generator is None:
        files = feature_files(settings.features)
        return {"name": files.name, "revision": files.revision, "licence": files.licence}
    revision = f"sha256:{file_hash(generator_file(settings.generator))!s:.40}"
    return {"name": _last_part(settings.generator), "revision": revision, "licence": None}


def _load(settings: Stylize, device: str) -> Callable[..., NDArray[np.uint8]]:
    from advsynth.stylize.transfer import StyleTransfer
    from advsynth.stylize.translation import CycleGan

    if settings.generator is not None:
        return CycleGan(settings.generator, size=settings.size, device=device)
    options = settings.model_dump(include={"fast", "size", "steps", "style_weight"})
    return StyleTransfer(settings.features, device=device, **options)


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
