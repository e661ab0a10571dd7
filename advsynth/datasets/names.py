"""What output files are called."""

import functools
import hashlib
import re

from advsynth.datasets.paths import folded, folder_of, folder_split, stem_of
from advsynth.datasets.records import Dataset

_FORBIDDEN = re.compile(r'[\x00-\x1f<>:"\\|?*\ud800-\udfff]')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
# File systems allow 255; the rest is room for a variant's suffix and the extension.
_LONGEST_BYTES = 200


def output_names(dataset: Dataset) -> dict[str, str]:
    """By source, its path without extension, split folders or ``images`` folders.

    Names are unique even where case and Unicode form are ignored, are valid on Windows, and stay inside the output.
    """
    wanted = {source: _name(source) for source in sorted(record.source for record in dataset.images)}
    reserved = {folded(name) for name in wanted.values()}
    used = set()
    names = {}
    for source, name in wanted.items():
        if folded(name) in used:
            # A hash and not a counter, so that adding an image does not rename the others.
            suffix = hashlib.sha256(source.encode(errors="surrogatepass")).hexdigest()[:8]
            while folded(name) in reserved:
                name = f"{name}-{suffix}"
            reserved.add(folded(name))
        used.add(folded(name))
        names[source] = name
    return names


def _name(source: str) -> str:
    return _prefix(folder_of(source)) + _portable(stem_of(source))


@functools.lru_cache(maxsize=4096)
def _prefix(folder: str) -> str:
    parts = (_portable(part) for part in folder.split("/") if part not in ("", ".", "..") and not folder_split(part))
    return "".join(f"{part}/" for part in parts if part.lower() != "images")


def _portable(part: str) -> str:
    part = _FORBIDDEN.sub("_", part).encode()[:_LONGEST_BYTES].decode(errors="ignore").rstrip(". ")
    # Loaders pass over names that start with a dot or two underscores.
    part = re.sub(r"^[._]{2,}|^\.", "_", part)
    return f"_{part}" if not part or _WINDOWS_DEVICE.match(part) else part
