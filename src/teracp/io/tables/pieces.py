"""What every format's reader takes and gives: a part of a table, the columns asked for, and pieces of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ...core import checks
from ...core.columns import as_series, places_of
from ...core.dates import BINS

Key = str | int
TEXT = pd.ArrowDtype(pa.large_string())
ROW_BYTES = 32  # of a narrow log's text: turns a size in bytes into one in rows


class Span(NamedTuple):
    """Some of a part: bytes of text, row groups of Parquet, or partitions of a Dask frame."""

    start: int = 0
    stop: int | None = None  #: None for all the rest
    lines: int = 0  #: of text, before ``start``


class Part(NamedTuple):
    """One file or frame of a table."""

    source: Any
    title: str
    kind: str  #: "text", "json", "parquet" or "frame"
    size: int = 1  #: a file's bytes, or 0 for a stream
    folders: Mapping[str, str] = {}  #: the columns that the names of its folders give, such as day=2024-01-31
    span: Span = Span()

    @property
    def row(self) -> str:
        """Starts a message about a row."""
        return f"{self.title}, {'line' if self.kind in ('text', 'json') else 'row'}"


class Asked(NamedTuple):
    keys: Sequence[Key]
    header: bool | None
    size: int  #: about how many bytes of text to take at a time
    optional: bool = False  #: whether to pass over the keys that name no column, so long as one does


class Column(NamedTuple):
    name: str
    unit: str | None  #: of the bins for its dates
    key: Key  #: finds it in another such table: its name, or its position where there is no header
    place: int
    asked: Key


class Piece(NamedTuple):
    """Some rows of the columns that were asked for."""

    columns: list[Column]
    cells: list[pd.Series]
    lines: np.ndarray  #: each row's number, for messages
    done: float | None  #: the share of the part that has been read, if that is known
    semicolons: bool = False


def split(key: Key, header: Sequence[Any]) -> tuple[Key, str | None]:
    """A column and the bin after its colon, unless the colon is part of the column's name."""
    name, _, unit = str(key).rpartition(":")
    return (name, unit) if name and unit in BINS and key not in header else (key, None)


def places(key: Key, header: Sequence[Any]) -> list[int]:
    return places_of(split(key, header)[0], header)


def is_position(key: Key) -> bool:
    return not isinstance(key, str) or str(split(key, ())[0]).isdecimal()


def require_keys(asked: Asked, example: Sequence[Any]) -> None:
    if not asked.keys:
        found = ", ".join(map(str, example[:30]))
        raise ValueError(f"say which columns of the table are the modes, by name or position. It starts with: {found}")


def columns_of(part: Part, asked: Asked, header: Sequence[Any] | None, width: int) -> list[Column]:
    """The columns that the folders give have the places from ``width`` on."""
    require_keys(asked, header or ())
    names, columns = [*(header or ()), *part.folders], []
    for key in asked.keys:
        name, unit = split(key, names)
        found = places(key, header or ()) if isinstance(key, str) else []
        found = found or [width + place for place in places(key, list(part.folders))]
        is_named = bool(found or header)
        if not found and is_position(key):
            found = [checks.whole(int(name), f"a column's position in {part.title}", 0, width - 1)]
            name = str(header[found[0]]).strip() if header else f"column {found[0]}"
        if len(found) == 1:
            columns.append(Column(str(name), unit, str(name) if is_named else found[0], found[0], key))
        elif found or not asked.optional or (key == asked.keys[-1] and not columns):
            problem = "several columns named" if found else "no column"
            raise ValueError(f"{part.title} has {problem} {name!r}: its columns are {', '.join(map(str, names))}")
    return columns


def own_places(columns: Sequence[Column], width: int) -> list[int]:
    """Those to read from the file itself. It takes one at least to count the rows."""
    return sorted({column.place for column in columns if column.place < width}) or [0]


def cells_of(part: Part, columns: Sequence[Column], own: Mapping[int, Any], width: int) -> list[pd.Series]:
    """Each column's cells, from the file's ``own`` columns by place, or from its folders' names."""
    rows, constants = len(next(iter(own.values()))), list(part.folders.values())
    return [
        compact(own[column.place] if column.place < width else pa.repeat(constants[column.place - width], rows))
        for column in columns
    ]


def compact(column: Any) -> pd.Series:
    """Any library's column. Text, and what pandas would hold as Python objects, stays in Arrow's buffers."""
    if isinstance(column, pd.Series | pd.Index):
        if isinstance(column.dtype, pd.ArrowDtype | pd.StringDtype):
            column = pa.array(column.array)
        elif column.dtype == object and pd.api.types.infer_dtype(column) == "string":
            column = pa.array(column, pa.large_string(), from_pandas=True)
    elif type(getattr(column, "dtype", None)).__name__ == "String":  # polars
        column = column.to_arrow()
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        return as_series(column)
    if pa.types.is_dictionary(column.type) and not column.type.ordered:
        column = column.cast(column.type.value_type)
    if column.type in (pa.string(), pa.string_view()):
        column = column.cast(pa.large_string())
    kinds = (pa.types.is_large_string, pa.types.is_integer, pa.types.is_date, pa.types.is_decimal128)
    if any(is_kind(column.type) for is_kind in kinds):
        return pd.Series(pd.arrays.ArrowExtensionArray(column))
    return as_series(column)


def arrow(cells: pd.Series) -> pa.ChunkedArray:
    """Cells that are held in Arrow's buffers."""
    return cells.array.__arrow_array__()
