"""Finds the header, the separator and the wanted columns of an event table."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..core import checks
from ..core.cells import BINS, NUMBER
from ..core.columns import Table, as_series, places_of
from ..core.tensor import SparseTensor
from ..machine.extras import optional
from .events import Column, tensor_of
from .text import text_of

SEPARATORS = (",", "\t", ";", "|", " ")
TOP = 200  # lines among which the header is sought

Key = str | int


def _split(key: Key, header: Sequence[Any]) -> tuple[Key, str | None]:
    """A column and the bin after its colon, unless the colon is part of the column's name."""
    name, _, unit = str(key).rpartition(":")
    return (name, unit) if name and unit in BINS and key not in header else (key, None)


def _places(key: Key, header: Sequence[Any]) -> list[int]:
    return places_of(_split(key, header)[0], header)


def _is_position(key: Key) -> bool:
    return not isinstance(key, str) or str(_split(key, ())[0]).isdecimal()


def _keys(modes: Sequence[Key] | str | None, value: Key | None, example: Sequence[Any]) -> list[Key]:
    if modes is None:
        found = ", ".join(map(str, example[:30]))
        raise ValueError(f"say which columns of the table are the modes, by name or position. It starts with: {found}")
    modes = [name.strip() for name in modes.split(",")] if isinstance(modes, str) else list(modes)
    if len(modes) < 2:
        raise ValueError("modes must name at least 2 columns")
    return modes + ([] if value is None else [value])


def _columns(
    cells: Callable[[int], pd.Series], header: Sequence[Any] | None, width: int, keys: Sequence[Key], where: str
) -> list[Column]:
    """``cells(place)`` reads a column."""
    columns = []
    for key in keys:
        name, unit = _split(key, header or ())
        places = _places(key, header or ()) if isinstance(key, str) else []
        if not places and _is_position(key):
            places = [checks.whole(int(name), f"a column's position in {where}", 0, width - 1)]
            name = str(header[places[0]]).strip() if header else f"column {places[0]}"
        if len(places) != 1:
            problem = "several columns named" if places else "no column"
            raise ValueError(f"{where} has {problem} {name!r}: its columns are {', '.join(map(str, header or ()))}")
        columns.append(Column(str(name), cells(places[0]), unit, str(name) if header else places[0]))
    return columns


def read_frame(
    frame: Any, modes: Sequence[Key] | None = None, value: Key | None = None, **options: Any
) -> SparseTensor:
    """From pandas, polars or pyarrow."""
    table = Table(frame)
    columns = _columns(table.column, table.header, len(table.header), _keys(modes, value, table.header), "the table")
    return tensor_of(columns, value is not None, "the table, row", False, **options)


def read_parquet(
    path: Path, modes: Sequence[Key] | None = None, value: Key | None = None, **options: Any
) -> SparseTensor:
    return tensor_of(parquet_columns(path, modes, value), value is not None, f"{path}, row", False, **options)


def parquet_columns(path: Path, modes: Sequence[Key] | None, value: Key | None) -> list[Column]:
    file = optional("pyarrow.parquet", "files", "Parquet").ParquetFile(path)
    header = file.schema_arrow.names
    keys = _keys(modes, value, header)
    return _columns(lambda place: as_series(file.read([header[place]])[0]), header, len(header), keys, str(path))


def read_text(
    path: Path, modes: Sequence[Key] | None = None, value: Key | None = None, header: bool | None = None, **options: Any
) -> SparseTensor:
    columns, separator = text_columns(path, modes, value, header)
    return tensor_of(columns, value is not None, f"{path}, line", separator == ";", **options)


def text_columns(
    path: Path, modes: Sequence[Key] | None, value: Key | None, header: bool | None
) -> tuple[list[Column], str]:
    """The wanted columns as text, and the separator."""
    data = text_of(path).encode()
    top = list(itertools.islice(io.TextIOWrapper(io.BytesIO(data), "utf-8"), TOP))
    keys = _keys(modes, value, [next(line.strip()[:300] for line in top if line.strip())])
    separator, first, named = _dialect(top, keys, path)
    width = len(_cells(top[first], separator))
    try:
        frame = pd.read_csv(
            io.BytesIO(data),
            sep=r"\s+" if separator == " " else separator,
            skiprows=first,
            header=None,
            names=range(width + 1),  # one more, to notice a row that is too long
            index_col=False,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise ValueError(f"{path}: {_explain(str(error), width)}") from None
    frame.index += first + 1
    if (extra := _filled(frame[width])).any():
        raise ValueError(f"{path}, line {frame.index[extra.argmax()]}: more than the {width} fields of the first row")
    empty = frame.index
    for place in range(width):
        empty = empty[~_filled(frame.loc[empty, place] if place else frame[0])]
    frame = frame.drop(index=empty, columns=width)
    names = frame.iloc[0].tolist() if named or (_has_header(frame, path) if header is None else header) else None
    return _columns((frame.iloc[1:] if names else frame).get, names, width, keys, str(path)), separator


def _filled(column: pd.Series) -> np.ndarray:
    return np.fromiter(map(bool, map(str.strip, column.to_numpy())), bool, len(column))


def _explain(message: str, width: int) -> str:
    if found := re.search(r"in line (\d+), saw (\d+)", message):
        return f"line {found[1]} has {found[2]} fields, and the first row has {width}"
    return "a quote is never closed: is the file truncated?" if "EOF inside string" in message else message.strip()


def _cells(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return [line]


def _dialect(top: list[str], keys: Sequence[Key], path: Path) -> tuple[str, int, bool]:
    """The separator, the table's first line, and whether that is known to be a header."""
    names = [key for key in keys if isinstance(key, str)]
    rows = {separator: [_cells(line, separator) for line in top] for separator in SEPARATORS}
    if not all(map(_is_position, keys)):
        wanted = [name for name in names if not _is_position(name)]
        places = [
            (separator, line)
            for separators in (SEPARATORS[:-1], " ")
            for line in range(len(top))
            for separator in separators
        ]
        separator, line = max(places, key=lambda at: sum(bool(_places(name, rows[at[0]][at[1]])) for name in wanted))
        if any(_places(name, rows[separator][line]) for name in wanted):
            return separator, line, True
        start = next(line.strip()[:300] for line in top if line.strip())
        raise ValueError(f"{path} has no column {wanted[0]!r}. It starts with: {start}")

    def regularity(separator: str) -> tuple[int, bool, int, int]:
        widths = Counter(len(row) for row in rows[separator] if len(row) > 1)
        width, count = widths.most_common(1)[0] if widths else (0, 0)
        return count, separator != " ", separator != ",", width  # blanks and commas also occur within cells

    separator = max(SEPARATORS, key=regularity)
    width = regularity(separator)[-1]
    # A title has one cell, though a spreadsheet pads it to the table's width.
    lines = [line for line, row in enumerate(rows[separator]) if sum(map(bool, row)) > 1 and not row[0].startswith("#")]
    if not width or not lines:
        raise ValueError(f"{path} has no columns that commas, tabs, semicolons, bars or blanks separate")
    return separator, lines[0], False


def _has_header(frame: pd.DataFrame, path: Path) -> bool:
    """A header has words above columns of numbers. A row of data has numbers, or cells that recur below."""
    first, rest = frame.iloc[0], frame.iloc[1:]
    words = [place for place in frame.columns if first[place].strip() and not NUMBER.fullmatch(first[place].strip())]
    for place in words:
        below = [cell.strip() for cell in rest[place].head(TOP) if cell.strip()]
        if (
            2 * sum(bool(NUMBER.fullmatch(cell)) for cell in below) > len(below)
            and not (rest[place] == first[place]).any()
        ):
            return True
    if len(words) < sum(bool(cell.strip()) for cell in first) or any(
        (rest[place] == first[place]).any() for place in words
    ):
        return False
    raise ValueError(f"cannot tell whether the first row of {path} is a header: name the columns, or set `header`")
