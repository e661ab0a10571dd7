"""`advsynth card`."""

import hashlib
from pathlib import Path

from advsynth.cli import console
from advsynth.cli.options import OutputArgument
from advsynth.files import write_whole


def command(out: OutputArgument = Path()) -> None:
    """Write an output's Hugging Face card and Croissant file again, from what the folder holds."""
    from advsynth.reports.card import edited_name, write_card

    card = out / "README.md"
    before = card.read_bytes() if card.is_file() else b""
    write_card(out)
    if before and before != card.read_bytes():
        write_whole(kept := edited_name(card, hashlib.sha256(before).hexdigest()), before)
        console.warn(f"the card that was there differed, and is now {kept}")
    console.out.print(f"Wrote {out / 'README.md'}, {out / 'croissant.json'} and the pictures in {out / 'card'}")
