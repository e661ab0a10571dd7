"""Wording that the card and the command line share."""


def counted(count: int, noun: str) -> str:
    """Such as ``1 image`` or ``40,500 images``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
