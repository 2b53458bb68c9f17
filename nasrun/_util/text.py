"""Reads a text file as people save it."""

from pathlib import Path

import charset_normalizer


def read_text(path: Path) -> str:
    """Return a file's text, without a byte order mark."""
    encodings = ["utf_8", "utf_16", "cp1252"]
    best = charset_normalizer.from_bytes(
        path.read_bytes(), threshold=1, cp_isolation=encodings
    ).best()
    if best is None:
        raise UnicodeError("It is not text in UTF-8, UTF-16 or Windows-1252.")
    return str(best)
