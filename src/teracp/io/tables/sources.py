"""The parts of a table (files, frames or standard input), and their pieces."""

from __future__ import annotations

import contextlib
import gzip
import os
import shutil
import sys
import tempfile
import urllib.parse
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ...core.columns import as_series
from ...core.foreign import is_table
from ..compressed import ending, is_compressed, reading
from ..faults import reading_of
from ..samples import HIDDEN, counting_order, is_pattern, is_standard_input, matches
from . import delimited, json_lines, typed
from .lines import not_text
from .pieces import Asked, Column, Key, Part, Piece

KINDS = {".parquet": "parquet", ".pq": "parquet", ".jsonl": "json", ".ndjson": "json", ".json": "json"}
TEXT_ENDINGS = (".csv", ".tsv", ".txt", ".tns", ".dat", ".data", ".tab")
READERS = {"text": delimited.read, "json": json_lines.read, "parquet": typed.read_parquet}
NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
STDIN_TITLE = "standard input"
WHOLE_BYTES = 1 << 24  # at a time, of a table that is wanted whole


def parts_of(source: Any) -> list[Part]:
    """Of a file, a folder, a pattern, a frame or standard input, or of a list of those."""
    items = list(source) if isinstance(source, list | tuple) else [source]
    parts = []
    for number, item in enumerate(items):
        if is_standard_input(item):
            parts.append(_standard_input())
        elif isinstance(item, str | os.PathLike):
            parts += map(_file_part, _files(Path(item)))
        elif hasattr(item, "collect_schema") or is_table(item):
            parts.append(Part(item, f"table {number}" if len(items) > 1 else "the table", "frame"))
        else:
            raise TypeError(f"a table's parts must be files or data frames, not {type(item).__name__}")
    if not parts:
        raise ValueError("the list of tables is empty")
    seen = set()
    for part in parts:
        if isinstance(part.source, Path):
            if (name := os.path.realpath(part.source)) in seen:
                raise ValueError(f"{part.title} is listed twice, which would count its rows twice")
            seen.add(name)
    return parts


def _files(path: Path) -> list[Path]:
    if is_pattern(path):
        found = [file for file in matches(path) if not _is_bookkeeping(file)]
        found += [file for folder in matches(path, folders=True) for file in _in_folder(folder)]
        lack = f"no file matches {path}"
    elif path.is_dir():
        found = _in_folder(path)
        lack = f"{path} is a folder without tables: they end in {' '.join([*TEXT_ENDINGS, *KINDS])}"
    else:
        return [path]
    if not found:
        raise ValueError(lack)
    return sorted(set(found), key=counting_order)


def _in_folder(folder: Path) -> list[Path]:
    """Its tables, at any depth."""

    def refuse(error: OSError) -> None:
        raise error

    files = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if "_delta_log" in folders:
            raise ValueError(f"{parent} is a Delta table, whose files include deleted rows: give the current files")
        folders[:] = [name for name in folders if "=" in name or not name.startswith(("_", *HIDDEN))]
        files += [path for name in names if not _is_bookkeeping(path := Path(parent, name))]
    others = sorted(file for file in files if not _is_table_file(file))
    if 0 < len(others) < len(files):
        count = f" and {len(others) - 1:,} more" if len(others) > 1 else ""
        warnings.warn(f"left out {others[0]}{count}: the ending is not a table's", stacklevel=2)
    return list(set(files) - set(others))


def _is_table_file(path: Path) -> bool:
    return ending(path) in (*TEXT_ENDINGS, *KINDS)


def _is_bookkeeping(path: Path) -> bool:
    """Such as .DS_Store, or the _SUCCESS that Spark leaves."""
    return path.name.startswith(HIDDEN) or (path.name.startswith("_") and not _is_table_file(path))


def _file_part(path: Path) -> Part:
    named = [folder.partition("=") for folder in path.parent.parts if "=" in folder]
    folders = {
        urllib.parse.unquote(name): "" if value == NULL_FOLDER else urllib.parse.unquote(value)
        for name, _, value in named
    }
    return Part(path, str(path), KINDS.get(ending(path), "text"), path.stat().st_size, folders)


def _standard_input() -> Part:
    """With no name to go by, its first bytes tell its format."""
    if sys.stdin is None or sys.stdin.isatty():
        raise ValueError("- stands for standard input, and nothing is piped into it")
    stream: Any = sys.stdin.buffer
    with reading_of(STDIN_TITLE):
        if stream.peek(2).startswith(b"\x1f\x8b"):
            stream = gzip.GzipFile(fileobj=stream)
        start = stream.peek(1 << 10)
    is_json = start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
    return Part(stream, STDIN_TITLE, "parquet" if start.startswith(b"PAR1") else "json" if is_json else "text", 0)


@contextlib.contextmanager
def _opened(part: Part) -> Iterator[Any]:
    is_stream = not isinstance(part.source, Path)
    with reading_of(part.title), contextlib.nullcontext(part.source) if is_stream else reading(part.source) as file:
        if part.kind == "parquet" and (is_stream or is_compressed(part.source)):  # it is read from its end
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(file, copy)
                yield copy
        else:
            yield file


def pieces_of(part: Part, asked: Asked) -> Iterator[Piece]:
    """One at least, though it may have no rows. A file with no text at all has none."""
    if part.kind == "frame":
        yield from typed.read_frame(part.source, part, asked)
        return
    with _opened(part) as file:
        yield from READERS[part.kind](file, part, asked)


def whole_columns(
    source: Any, keys: Sequence[Key], header: bool | None = None, optional: bool = False
) -> tuple[list[Column], list[pd.Series], bool]:
    """Some columns of a table that fits in memory, their cells, and whether semicolons separate them."""
    parts = parts_of(source)
    pieces: list[Piece] = []
    for part in parts:
        for piece in pieces_of(part, Asked(keys, header, WHOLE_BYTES, optional)):
            pieces.append(piece)
            keys, optional = [column.asked for column in piece.columns], False  # the other parts must have the same
    if not pieces:
        raise not_text(parts[0])
    cells = [pd.concat(map(as_series, column), ignore_index=True) for column in zip(*(piece.cells for piece in pieces))]
    return pieces[0].columns, cells, pieces[0].semicolons
