"""Write an output folder's Hugging Face card, its pictures and its Croissant file, from that folder alone."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml
from PIL import Image

from advsynth.errors import InputError
from advsynth.files import write_whole
from advsynth.reports import card_text, hub
from advsynth.reports.croissant import croissant
from advsynth.reports.drawing import encoded
from advsynth.reports.formatting import weather_caption
from advsynth.reports.metadata import DatasetStats, FolderStats, MetadataRow, summarise
from advsynth.reports.plots import parameter_plot, visibility_plot
from advsynth.reports.sheet import Tile, contact_sheet, tile_boxes

FORMAT_VERSION = 1  # of run.json

_TILE_WIDTH = 256
_MOST_COLUMNS = 5
_MOST_CONDITIONS = 20
_TILES = 12
_REDUCED = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}


def write_card(out: Path) -> None:
    """Write `README.md`, `croissant.json` and the pictures in `card/`. The same output gives the same bytes.

    Raises:
        InputError: `out` is not a finished output of advsynth.
    """
    run = _read(out, "run.json", json.loads)
    if run.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{out / 'run.json'} has format version {run.get('format_version')!r}, and this advsynth reads "
            f"version {FORMAT_VERSION}; upgrade advsynth"
        )
    stats = summarise(out, list(_read(out, "recipe.yaml", yaml.safe_load).get("conditions", ())))
    if not stats.images:
        raise InputError(f"{out} holds no finished images to describe")

    drawn = {
        card_text.CONTACT_SHEET: _examples(out, stats),
        card_text.PARAMETER_PLOT: parameter_plot(stats),
        card_text.VISIBILITY_PLOT: visibility_plot(stats),
    }
    try:
        title, licences = card_text.title(run), card_text.source_licences(run)
        body = card_text.body(run, stats, [name for name, picture in drawn.items() if picture])
    except (LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{out / 'run.json'} is not as advsynth wrote it ({error!r})") from error
    header = hub.front_matter(stats, title, [name for name, _ in licences])
    described = croissant(stats, title, card_text.description(run, stats), [url or name for name, url in licences])

    for name, picture in drawn.items():
        if picture:
            write_whole(out / name, encoded(picture, Path(name).suffix))
        else:
            (out / name).unlink(missing_ok=True)
    hub.write_typed_indexes(out, stats)
    write_whole(out / "croissant.json", json.dumps(described, indent=2) + "\n")
    front_matter = yaml.safe_dump(header, sort_keys=False, allow_unicode=True, width=math.inf)
    write_whole(out / "README.md", f"---\n{front_matter}---\n\n{body}".encode(errors="replace"))


def edited_name(card: Path, sha256: str) -> Path:
    """Where a card with this hash is kept when it is replaced, since people add to a card before they publish it."""
    return card.with_name(f"README.edited-{sha256[:8]}.md")


def _read(out: Path, name: str, parse: Callable[[bytes], Any]) -> dict[str, Any]:
    if not (out / name).is_file():
        raise InputError(f"{out} is not a finished advsynth output: it has no {name}")
    try:
        content = parse((out / name).read_bytes())
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{out / name} cannot be read: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise InputError(f"{out / name} is not as advsynth wrote it")
    return content


def _examples(out: Path, stats: DatasetStats) -> Image.Image:
    """Each photograph in every condition side by side, for as many photographs as fit."""
    conditions = list(stats.conditions.values())[:_MOST_CONDITIONS]
    count = len(conditions)
    columns = 4 if count < 3 else math.ceil(count / math.ceil(count / _MOST_COLUMNS))
    tiles = [
        _tile(out, *condition.examples[index][1:])
        for index in range(math.ceil(_TILES / count))
        for condition in conditions
        if index < len(condition.examples)
    ]
    return contact_sheet([tiles[start : start + columns] for start in range(0, len(tiles), columns)], _TILE_WIDTH)


def _tile(out: Path, folder: FolderStats, row: MetadataRow) -> Tile:
    width, height, objects = row["width"], row["height"], row["objects"]
    path = out / folder.path / row["file_name"]
    # A JPEG decodes several times faster at a fraction of its size.
    mode = next((mode for factor, mode in _REDUCED.items() if min(width, height) >= factor * _TILE_WIDTH * 0.7), None)
    data = np.fromfile(path, np.uint8) if path.is_file() else np.empty(0, np.uint8)
    bgr = cv2.imdecode(data, mode or cv2.IMREAD_COLOR) if data.size else None
    if bgr is None:
        raise InputError(f"{path} is missing or damaged; `advsynth verify` lists every such file")
    boxes = tile_boxes(objects["bbox"], (width, height), objects["visible"])
    picture = Image.fromarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))
    return Tile(
        picture,
        folder.condition,
        weather_caption(json.loads(row["effects"]), f"{row['stylizer']} {row['transforms']}".split()),
        boxes,
    )
