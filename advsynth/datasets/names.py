"""What output files are called."""

import functools
import hashlib
import re
from collections.abc import Mapping

from advsynth.datasets.paths import folded, folder_of, folder_split, stem_of
from advsynth.datasets.records import Dataset

_FORBIDDEN = re.compile(r'[\x00-\x1f<>:"\\|?*\ud800-\udfff]')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
# File systems allow 255; the rest is room for a variant's suffix and the extension.
_LONGEST_BYTES = 200
# The Hugging Face Hub allows 10,000 entries in a folder, and one is left for metadata.jsonl.
_MOST_ENTRIES = 9_999


def output_names(dataset: Dataset, files_per_image: int = 1, splits: Mapping[str, str] | None = None) -> dict[str, str]:
    """By source, its path without extension, split folders or ``images`` folders.

    Names are unique even where case and Unicode form are ignored, are valid on Windows, and stay inside the output.
    A folder that would pass the Hugging Face Hub's 10,000 entries is spread over subfolders ``00`` to ``ff``.

    Args:
        files_per_image: The most files that one source image puts in one folder: its variants, copies and layers.
        splits: The split of each source, if not the dataset's own. Each split has its own folders.
    """
    by_split: dict[str, dict[str, str]] = {}
    for record in dataset.images:
        split = splits[record.source] if splits else record.split or "train"
        by_split.setdefault(split, {})[record.source] = _prefix(folder_of(record.source)) + _portable(
            stem_of(record.source)
        )
    wanted = dict(sorted(item for each in by_split.values() for item in _spread(each, files_per_image).items()))
    reserved = {folded(name) for name in wanted.values()}
    used = set()
    names = {}
    for source, name in wanted.items():
        if folded(name) in used:
            # A hash and not a counter, so that adding an image does not rename the others.
            suffix = _digest(source)[:8]
            while folded(name) in reserved:
                name = f"{name}-{suffix}"
            reserved.add(folded(name))
        used.add(folded(name))
        names[source] = name
    return names


def _spread(names: dict[str, str], files_per_image: int, level: int = 0) -> dict[str, str]:
    """Names within one folder, by source. If they are too many, each entry moves to a subfolder named by its hash."""
    if len(names) < 2 or len(names) * files_per_image <= _MOST_ENTRIES:
        return names
    subfolders = {source: folded(name.partition("/")[0]) for source, name in names.items() if "/" in name}
    if (len(names) - len(subfolders)) * files_per_image + len(set(subfolders.values())) > _MOST_ENTRIES:
        subfolders = {source: _digest(f"{level}/{subfolders.get(source, source)}")[:2] for source in names}
        names = {source: f"{subfolders[source]}/{name}" for source, name in names.items()}
    inside: dict[str, dict[str, str]] = {}
    for source, subfolder in subfolders.items():
        inside.setdefault(subfolder, {})[source] = names[source].partition("/")[2]
    tails = (item for each in inside.values() for item in _spread(each, files_per_image, level + 1).items())
    return names | {source: f"{names[source].partition('/')[0]}/{tail}" for source, tail in tails}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


@functools.lru_cache(maxsize=4096)
def _prefix(folder: str) -> str:
    parts = (_portable(part) for part in folder.split("/") if part not in ("", ".", "..") and not folder_split(part))
    return "".join(f"{part}/" for part in parts if part.lower() != "images")


def _portable(part: str) -> str:
    part = _FORBIDDEN.sub("_", part).encode()[:_LONGEST_BYTES].decode(errors="ignore").rstrip(". ")
    # Loaders pass over names that start with a dot or two underscores.
    part = re.sub(r"^[._]{2,}|^\.", "_", part)
    return f"_{part}" if not part or _WINDOWS_DEVICE.match(part) else part
