"""From one file to another, within a budget of memory."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from . import tns
from .compressed import ending
from .load import FORMATS, TABLES, function_in, load, reads_table, table_options
from .save import save, writer_of

TEXT_OPTIONS = {"base", "shape", "absent"}  # with any other, a text file is a table or is refused


def convert(
    source: Any, target: Path, *, memory: str | float | None = None, progress: bool | None = None, **options: Any
) -> None:
    """``save(load(source, **options), target)``. Text and tables go straight to a .tcs, with no copy in between."""
    writes = writer_of(target)[0]
    limits: dict[str, Any] = {"memory": memory, "progress": progress}
    is_file = isinstance(source, Path) and source.is_file()
    is_text = is_file and FORMATS.get(ending(source), ("",))[0] == "tns" and set(options) <= TEXT_OPTIONS
    if writes == "binary" and is_text:
        tns.convert(source, target, **limits, **options)
    elif writes == "binary" and reads_table(source, options):
        function_in(TABLES, "convert")(source, target, **limits, **table_options(source, options))
    else:
        save(load(source, **options, **limits), target, **limits)
