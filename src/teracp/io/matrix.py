"""One sample's matrix with its labels, from a file, a data frame or an array."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..core import cells, numerals
from ..core.axes import Axes, Reading
from ..core.columns import BadCell, Table
from ..core.foreign import as_tensor, is_table
from ..core.source import Source
from ..core.tensor import SparseTensor
from .compressed import ending
from .faults import reading_of
from .grid import Grid, is_numeral, is_unknown, read_grid

#: A wavelength with words around it: "240 nm", "Ex_240", or the X240 that R makes of a column's name.
_WAVELENGTH = re.compile(r"(?:e[xm][ _=.]*|x)?([0-9]{3,4}(?:[.,][0-9]+)?) ?(?:nm)?", re.IGNORECASE)

Matrix = tuple[np.ndarray, Axes]


def matrix_of(item: Any, header: bool | None, decimal: str | None) -> Matrix:
    if isinstance(item, str | os.PathLike):
        path = Path(item)
        path.stat()
        with reading_of(path):
            return _of_array(np.load(path)) if ending(path) == ".npy" else _of_grid(read_grid(path), header, decimal)
    return _of_frame(item) if is_table(item) else _of_array(item)


def _of_array(array: Any) -> Matrix:
    data, axes = as_tensor(array)
    return data.to_dense() if isinstance(data, SparseTensor) else Source(data).whole(), axes


def _of_frame(frame: Any) -> Matrix:
    """The rows' labels are the index. Without one they are the first column, if that is unlike the others."""
    if not isinstance(frame, pd.DataFrame):
        table = Table(frame)
        frame = pd.DataFrame({name: table.column(place) for place, name in enumerate(table.header)})
    if isinstance(frame.index, pd.RangeIndex) and frame.shape[1] > 1:
        first, *others = (bool(_WAVELENGTH.fullmatch(name) or is_numeral(name)) for name in map(str, frame.columns))
        if (all(others) and not first) or frame.dtypes.iloc[0].kind not in "biuf":
            frame = frame.set_index(frame.columns[0])
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            raise ValueError(f"a frame's column {name!r} holds {dtype}, not numbers")
    indexes = frame.index, frame.columns
    labels = [None if index.equals(pd.RangeIndex(len(index))) else _labels(index) for index in indexes]
    names = [index.name for index in indexes]
    named = all(isinstance(name, str) for name in names) and names[0] != names[1]
    return frame.to_numpy(np.float64, na_value=np.nan), Axes.of(frame.shape, names if named else None, labels)


def _labels(given: Any) -> np.ndarray:
    series = pd.Series(list(given))
    if series.dtype.kind not in "biufMm":
        series = pd.Series(_without_units([str(label) for label in series]))
    try:
        return cells.labels(series, Reading())[0]
    except BadCell:  # dates that could be read in two ways stay as they are written
        return series.to_numpy(object)


def _without_units(labels: list[str]) -> list[str]:
    found = [match[1] for label in labels if (match := _WAVELENGTH.fullmatch(label))]
    return found if len(found) == len(labels) else labels


def _of_grid(grid: Grid, header: bool | None, decimal: str | None) -> Matrix:
    text = np.array([line.cells for line in grid.lines], object)
    text[0, 1:], text[1:, 0] = _without_units(text[0, 1:].tolist()), _without_units(text[1:, 0].tolist())
    corner = text[0, 0]
    edges: list[Any] = [np.s_[1:, 0], np.s_[0, 1:]]
    worded = [not all(is_numeral(cell) or is_unknown(cell) for cell in text[edge]) for edge in edges]
    titled = any(worded) or not (is_numeral(corner) or is_unknown(corner)) or (not corner and all(text[0, 1:]))
    if titled and header is False:
        raise ValueError("its first row and column hold labels, so `header` cannot be False")
    # Labels that are numbers are read with the values, since one decimal mark serves them all.
    numeric = text.copy()
    numeric[0, 0] = "" if titled else corner
    for edge, has_words in zip(edges, worded):
        if has_words:
            numeric[edge] = ""
    values = _numbers(numeric, grid, decimal)
    if not titled and not (_has_labels(values) if header is None else header):
        return values, Axes.of(values.shape)
    for edge, which in zip(edges, ("row", "column")):
        _check_labels(text[edge].tolist(), which)
    labels = [_labels(text[edge] if has_words else values[edge]) for edge, has_words in zip(edges, worded)]
    return values[1:, 1:], Axes.of(values[1:, 1:].shape, None, labels)


def _check_labels(labels: list[str], which: str) -> None:
    """A word among wavelengths is a total or a slip, and would turn them all into text."""
    if "" in labels:
        raise ValueError(f"{which} {labels.index('') + 1} of the matrix has no label")
    words = [label for label in labels if not is_numeral(label)]
    if 0 < 2 * len(words) < len(labels):
        raise ValueError(f"the {which}s are labelled by numbers, but one is labelled {words[0]!r}")


def _has_labels(values: np.ndarray) -> bool:
    """With a number in the corner too, only their order tells labels from values."""
    ordered = [(np.diff(edge) > 0).all() or (np.diff(edge) < 0).all() for edge in (values[0, 1:], values[1:, 0])]
    if ordered[0] != ordered[1]:
        raise ValueError("cannot tell whether its first row and column are labels: set `header`")
    return bool(ordered[0])


def _numbers(text: np.ndarray, grid: Grid, decimal: str | None) -> np.ndarray:
    decimal = "." if grid.separator is None else decimal
    if decimal == "." or (decimal is None and grid.separator != ";"):
        with contextlib.suppress(ValueError):  # most files need no more, and this is many times quicker
            values = np.where(text == "", "nan", text).astype(np.float64)
            if not np.isinf(values).any():
                return values
    codes, distinct = pd.factorize(text.ravel())
    try:
        return numerals.numbers(pd.Series(distinct), decimal, grid.separator == ";")[codes].reshape(text.shape)
    except BadCell as bad:
        row = int(np.argmax(codes == bad.args[0])) // text.shape[1]
        raise ValueError(f"line {grid.lines[row].number}: {bad.args[1]}") from None
