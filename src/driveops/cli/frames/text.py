"""Names from a frame, made fit for a terminal and a picture."""

import unicodedata


def printable(text: str) -> str:
    """`text` with escapes in place of what a terminal would obey, or XML or UTF-8 cannot hold."""
    return "".join(
        letter if letter.isprintable() or unicodedata.category(letter) == "Zs" else ascii(letter)[1:-1]
        for letter in text
    )
