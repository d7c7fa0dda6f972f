"""The columns of a pandas, polars or Arrow table, as plain pandas Series."""

from __future__ import annotations

import re
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ..machine.arrays import plain


class BadCell(ValueError):
    """The arguments are the place of a cell among the distinct ones, and what is wrong with it."""


def first_bad(bad: pd.Series, cells: pd.Series, problem: str) -> BadCell:
    place = int(bad.idxmax())
    return BadCell(place, f"{cells[place]!r} {problem}")


def _retyped(name: Any) -> str:
    return re.sub(r"[\s_-]+", " ", str(name)).strip().casefold()


def places_of(name: Any, header: Sequence[Any]) -> list[int]:
    """Where a header has this name: exactly or else, since people retype them, in any case and spacing."""
    exact = [place for place, cell in enumerate(header) if cell == name]
    return exact or [place for place, cell in enumerate(header) if _retyped(cell) == _retyped(name)]


class Table:
    """A table's columns by position. The named levels of a pandas index follow the others."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        if isinstance(frame, pd.DataFrame):
            levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
            self.header = [*frame.columns, *levels]
        else:
            self.header = list(frame.column_names if hasattr(frame, "column_names") else frame.columns)

    def column(self, place: int) -> pd.Series:
        return as_series(self.native(place))

    def native(self, place: int) -> Any:
        """A column as its library holds it."""
        frame = self._frame
        if not isinstance(frame, pd.DataFrame):
            return frame.column(place) if hasattr(frame, "column_names") else frame[self.header[place]]
        return frame.iloc[:, place] if place < frame.shape[1] else frame.index.get_level_values(self.header[place])


def as_series(column: Any) -> pd.Series:
    """Any library's column, a list or one cell. Whole numbers stay exact beside blanks, and times keep their zone."""
    if isinstance(column, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        series = pd.Series(column).reset_index(drop=True)
        return _from_arrow(series.array.__arrow_array__()) if isinstance(series.dtype, pd.ArrowDtype) else series
    if hasattr(column, "null_count"):
        return _from_arrow(column) if hasattr(column, "type") else _from_polars(column)
    if hasattr(column, "as_py"):  # one Arrow cell
        column = column.as_py()
    if hasattr(column, "dtype"):
        array = np.atleast_1d(plain(column))
        return pd.Series(array, dtype=object if array.dtype.kind in "OSUT" else None)
    return pd.Series(list(column) if pd.api.types.is_list_like(column) else [column], dtype=object)


def _from_arrow(column: Any) -> pd.Series:
    if not pa.types.is_dictionary(column.type) or pa.types.is_string(column.type.value_type):
        return column.to_pandas(integer_object_nulls=True)
    decoded = _from_arrow(column.cast(column.type.value_type))  # as a pandas category, a time would lose its zone
    if not column.type.ordered:
        return decoded
    whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return pd.Series(pd.Categorical(decoded, _from_arrow(whole.dictionary).dropna().unique(), ordered=True))


def _from_polars(column: Any) -> pd.Series:
    if type(column.dtype).__name__ == "Enum":
        return pd.Series(pd.Categorical(column.to_numpy(), column.dtype.categories.to_list(), ordered=True))
    if zone := getattr(column.dtype, "time_zone", None):
        return pd.Series(column.to_numpy()).dt.tz_localize("UTC").dt.tz_convert(zone)
    if column.dtype.is_integer() and column.null_count():
        column = column.cast(str)
    return pd.Series(column.to_numpy())


def factorized(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Each row's code, and the distinct cells in the order in which they first appear."""
    try:
        return pd.factorize(column, use_na_sentinel=False)
    except TypeError:
        raise TypeError("a cell must hold one label or number, not a list or a record") from None


def distinct_cells(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Each row's code, and the distinct cells with the type that a plain column of them would have."""
    codes, distinct = factorized(column)
    if isinstance(distinct.dtype, pd.CategoricalDtype):
        distinct = distinct.astype(object)
    cells = pd.Series(distinct)
    return codes, _typed(cells) if cells.dtype == object else cells


def _typed(cells: pd.Series) -> pd.Series:
    known = cells.dropna()
    kind = pd.api.types.infer_dtype(known)
    if kind == "datetime":
        zones = {str(time.tzinfo) for time in known}
        return pd.to_datetime(cells, utc=len(zones) > 1)  # several clocks have only UTC in common
    if kind in ("timedelta", "timedelta64"):
        return pd.to_timedelta(cells)
    if kind == "bytes":
        return cells.map(_bytes_as_text, na_action="ignore")
    if kind == "decimal" and all(number == number.to_integral_value() for number in known):
        return cells.map("{:.0f}".format, na_action="ignore")  # they may be ids, with more digits than a float holds
    if kind in ("decimal", "floating", "mixed-integer-float"):
        return known.astype(np.float64).reindex(cells.index)
    return cells.astype("boolean") if kind == "boolean" else cells


def _bytes_as_text(cell: bytes) -> str:
    """Text if they spell some. Otherwise they are a key: Arrow and Parquet hold a UUID as 16 bytes."""
    text = cell.decode(errors="surrogateescape")
    if text.isprintable():
        return text
    return str(uuid.UUID(bytes=cell)) if len(cell) == 16 else cell.hex()
