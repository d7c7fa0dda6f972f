"""A file's bytes as text."""

from __future__ import annotations

from pathlib import Path

from .compressed import reading


def text_of(path: Path) -> str:
    from charset_normalizer import from_bytes

    with reading(path) as file:
        found = from_bytes(file.read(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100)
    # Nearly any bytes are valid Windows-1252, and hardly any are valid Unicode by chance.
    decoded = min(found, key=lambda match: match.encoding == "cp1252", default=None)
    if decoded is None or not str(decoded).strip():
        raise ValueError(f"{path} is empty, or is not text in UTF-8, UTF-16 or Windows-1252")
    return str(decoded)
