"""Processes that were asked for different things must not work together."""

from __future__ import annotations

from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any

import numpy as np

from ...core.seams import Layout
from ...machine.checksum import Checksum, checksum

SHOWN = 80  # characters of a value in a message, from its end, where file names differ
PIECE_BYTES = 1 << 16
SAMPLED_BYTES = 1 << 20  # of a file that has one time of last change everywhere, as on a shared disk
COMPARED_BYTES = 1 << 30  # of copies with different times: about a second of reading


def require_same(layout: Layout, request: Mapping[str, Any]) -> None:
    """Raise one ValueError on every process, naming the values that are not the same on all. All must call it."""
    if layout.size == 1:
        return
    requests = layout.each({name: _text(value) for name, value in request.items()})
    differences = []
    for name in dict.fromkeys(name for given in requests for name in given):
        texts = [given.get(name, "not given") for given in requests]
        if other := next((rank for rank, text in enumerate(texts) if text != texts[0]), None):
            differences.append(f"{name} ({_short(texts[0])} on process 0, {_short(texts[other])} on process {other})")
    if differences:
        raise ValueError(f"every process must make the same request, but they differ in {' and '.join(differences)}")


def file_mark(path: Path, layout: Layout) -> str:
    """A file's size and a checksum of evenly spaced pieces, which cover a small one. All must call it."""
    status = path.stat()
    copies = len(set(layout.each(status.st_mtime_ns))) > 1
    if not path.is_file():
        return "no plain file"
    pieces = min(status.st_size, COMPARED_BYTES if copies else SAMPLED_BYTES) // PIECE_BYTES + 1
    total = Checksum()
    with open(path, "rb") as file:
        for start in np.linspace(0, max(status.st_size - PIECE_BYTES, 0), pieces, dtype=np.int64):
            file.seek(start)
            total.add(np.frombuffer(file.read(PIECE_BYTES), np.uint8))
    return f"{status.st_size:,} bytes with checksum {total.value:x}"


def _short(text: str) -> str:
    return text if len(text) <= SHOWN else f"...{text[-SHOWN:]}"


def _text(value: Any) -> str:
    """Like ``repr``, but whole, and free of addresses and of the order in which a set or a dict was filled."""
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OT":
        return f"an array of shape {value.shape} with checksum {checksum([value]):x}"
    if isinstance(value, np.ndarray | np.generic):
        return _text(value.tolist())
    if isinstance(value, Mapping):
        return "{" + ", ".join(sorted(f"{_text(key)}: {_text(item)}" for key, item in value.items())) + "}"
    if isinstance(value, Set):
        return "{" + ", ".join(sorted(map(_text, value))) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_text, value)) + "]"
    if type(value).__repr__ is object.__repr__:
        return type(value).__name__ + _text(getattr(value, "__dict__", {}))
    return repr(value)
