"""Parts of a path that is held as text with forward slashes. Making a Path for each of millions costs too much."""

import unicodedata


def folder_of(source: str) -> str:
    """``a/b`` of ``a/b/c.jpg``; empty at the root."""
    return source.rpartition("/")[0]


def name_of(source: str) -> str:
    """``c.jpg`` of ``a/b/c.jpg``."""
    return source.rpartition("/")[2]


def stem_of(source: str) -> str:
    """``c`` of ``a/b/c.jpg``."""
    name = name_of(source)
    return name.rpartition(".")[0] or name


def suffix_of(source: str) -> str:
    """``jpg`` of ``a/b/c.JPG``."""
    return source.rpartition(".")[2].lower() if "." in name_of(source) else ""


def folded(text: str) -> str:
    """The form in which names are compared: Windows ignores case, and macOS decomposes accents."""
    return unicodedata.normalize("NFC", text).casefold()
