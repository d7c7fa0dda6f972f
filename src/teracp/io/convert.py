"""From one file to another, within a budget of memory."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from . import tns
from .compressed import ending
from .load import FORMATS, load
from .save import save, writer_of

TEXT_OPTIONS = {"base", "shape", "absent"}  # with any other, a text file is a table or is refused


def convert(
    source: Path, target: Path, *, memory: str | float | None = None, progress: bool | None = None, **options: Any
) -> None:
    """``save(load(source, **options), target)``. Tensor text goes straight to a .tcs, with no copy in between."""
    writes = writer_of(target)[0]
    is_text = source.is_file() and FORMATS.get(ending(source), ("",))[0] == "tns" and set(options) <= TEXT_OPTIONS
    if is_text and writes == "binary":
        tns.convert(source, target, memory=memory, progress=progress, **options)
        return
    limits = {"memory": memory, "progress": progress} if is_text else {}
    save(load(source, **options, **limits), target, memory=memory, progress=progress)
