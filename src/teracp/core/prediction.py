"""A model's values in cells that are given by index or by label."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..machine.arrays import plain
from . import checks
from .algebra import evaluate
from .axes import Axes
from .foreign import is_table
from .model import Model

UNSEEN = ("error", "nan", "typical")


def predict(model: Model, cells: Any, unseen: str = "error") -> np.ndarray:
    """The expected value in some cells. ``unseen`` says what a row that the model knows nothing of gives."""
    if unseen not in UNSEEN:
        raise ValueError(f"unseen must be 'error', 'nan' or 'typical', not {unseen!r}")
    found, factors = _rows(model, cells, strict=unseen == "error"), list(model.factors)
    lacks = found < 0
    if unseen == "typical":
        for mode in np.flatnonzero(lacks.any(axis=0)).tolist():
            known = np.delete(factors[mode], model.unknown_rows(mode), axis=0)
            factors[mode] = np.vstack([factors[mode], known.mean(axis=0, dtype=np.float64)])  # which row -1 then is
        expected = model.expected(evaluate(factors, found, model.weights))
        return model.preprocessing.typical.undo(expected, found) if model.preprocessing else expected
    expected = model.expected_at(evaluate(factors, found, model.weights), found)
    if unseen == "error" and model.preprocessing and (unknown := np.isnan(expected)).any():
        raise _unknown_fiber(model, found[np.argmax(unknown)])
    return np.where(lacks.any(axis=1), np.nan if unseen == "nan" else 0, expected)


def rows(model: Model, cells: Any) -> np.ndarray:
    """The factor rows of cells given as ``predict`` takes them, with -1 for one that the model knows nothing of."""
    return _rows(model, cells, strict=False)


def row_of(model: Model, mode: int, label: Any) -> int:
    """The factor row of one label, which the model must know."""
    from .lookup import indices_of

    (row,) = model.axes.rows_of_indices(mode, indices_of(model.axes, mode, [label]))
    if row < 0:
        raise ValueError(f"{model.axes.name(mode)} has no label {str(label)!r}")
    if row in model.unknown_rows(mode):
        raise ValueError(f"{model.axes.name(mode)} had no known cell for {str(label)!r}")
    return int(row)


def _rows(model: Model, cells: Any, strict: bool) -> np.ndarray:
    """If ``strict``, the only -1 left is an unused id among cells that are zero unless listed."""
    axes = model.axes
    columns = _indices_or_labels(axes, cells)
    if isinstance(columns, np.ndarray):
        columns = indices = _index_columns(axes, columns, strict)
    else:
        from .lookup import indices_of

        indices = [indices_of(axes, mode, column) for mode, column in enumerate(columns)]
    if len(lengths := set(map(len, indices)) - {1}) > 1:
        raise ValueError(f"the modes were given different numbers of labels: {sorted(lengths)}")
    found = []
    for mode, index in enumerate(indices):
        own = axes.rows_of_indices(mode, index)
        unknown = np.isin(own, model.unknown_rows(mode))
        faults = {"has no label": index < 0, "had no known cell for": unknown}
        if model.info.absent == "missing":
            faults["never had the id"] = own < 0
        for fault, where in faults.items():
            if strict and where.any():
                raise _unseen(f"{axes.name(mode)} {fault}", columns[mode], int(np.argmax(where)))
        found.append(np.where(unknown, -1, own))
    return np.stack(np.broadcast_arrays(*found), axis=1)


def _unseen(fault: str, column: Any, place: int) -> ValueError:
    from .columns import as_series

    label = str(as_series(column)[place])
    return ValueError(
        f"{fault} {label!r}, so nothing is known of it: set `unseen` to 'nan' or 'typical' for such cells"
    )


def _unknown_fiber(model: Model, rows: np.ndarray) -> ValueError:
    cell = ", ".join(str(model.axes.row_labels(mode)[row]) for mode, row in enumerate(rows))
    return ValueError(
        f"center had no known cell in the fiber through ({cell}), so its mean is not known: "
        "set `unseen` to 'nan' or 'typical' for such cells"
    )


def _index_columns(axes: Axes, array: np.ndarray, strict: bool) -> list[np.ndarray]:
    """An index past the end of its mode is an error if ``strict``, and else -1."""
    bounds = axes.shape if strict else [checks.MAX_LENGTH] * len(axes.shape)
    coords = checks.coordinates(array, bounds)[0].astype(np.int64, copy=False)
    return [np.where(column < length, column, -1) for column, length in zip(coords.T, axes.shape)]


def _indices_or_labels(axes: Axes, cells: Any) -> np.ndarray | list[Any]:
    """An array of indices, or a list with each mode's labels."""
    cells = cells.collect() if hasattr(cells, "collect_schema") and hasattr(cells, "collect") else cells  # polars
    if hasattr(cells, "levels"):  # a pandas MultiIndex
        cells = cells.to_frame(index=False)
    elif hasattr(cells, "iloc") and cells.ndim == 1 and cells.index.inferred_type == "string":  # a frame's row
        cells = cells.to_dict()
    elif isinstance(cells, np.ndarray) and cells.dtype.names:
        cells = {name: cells[name] for name in cells.dtype.names}
    if isinstance(cells, Mapping) or is_table(cells):
        return _named_columns(axes, cells)
    listed = not hasattr(cells, "dtype")
    array = np.atleast_2d(np.array(cells, object) if listed else plain(cells))
    if not array.size or array.dtype.kind in "biuf":
        return array
    if array.shape[1:] != (len(axes.shape),):
        raise ValueError(f"each cell needs {len(axes.shape)} labels or indices, one for each mode")
    if listed and _all_whole(array):
        _refuse_two_readings(axes, array)
        try:
            return array.astype(np.int64)
        except OverflowError:
            raise ValueError(f"index {max(array.flat, key=abs)} is out of range") from None
    return list(array.T)


def _all_whole(array: np.ndarray) -> bool:
    kinds = set(map(type, array.flat))
    if not all(issubclass(kind, numbers.Real) and not issubclass(kind, bool | np.timedelta64) for kind in kinds):
        return False
    return all(issubclass(kind, numbers.Integral) for kind in kinds) or all(cell % 1 == 0 for cell in array.flat)


def _refuse_two_readings(axes: Axes, array: np.ndarray) -> None:
    """Rows of whole numbers are indices only if they cannot be labels, or if that comes to the same."""
    labelled = {mode: axes.row_labels(mode) for mode in range(len(axes.shape)) if axes.labelled(mode)}
    if all(labels.dtype.kind in "iuf" and (labels == np.arange(len(labels))).all() for labels in labelled.values()):
        return
    for mode, labels in labelled.items():
        if labels.dtype.kind not in "iuf":
            from .lookup import indices_of

            # Numerals stay text beside a blank or a word.
            if labels.dtype.kind != "T" or (indices_of(axes, mode, array[:, mode]) < 0).all():
                return
    cell = [int(number) for number in array[0]]
    by_label = dict(zip(axes.names or range(len(cell)), cell))
    raise ValueError(
        f"{tuple(cell)} is ambiguous, since the model's labels are numbers too: "
        f"give {by_label} for labels, or np.array([{cell}]) for zero-based indices"
    )


def _named_columns(axes: Axes, cells: Any) -> list[Any]:
    """Each mode's column: by the mode's name, by that of the column it was made from, or by the mode's number."""
    from .columns import Table, places_of

    table = None if isinstance(cells, Mapping) else Table(cells)
    header = table.header if table else list(cells)
    numbered = {int(key): place for place, key in enumerate(header) if isinstance(key, numbers.Integral)}
    columns, absent = [], []
    for mode in range(len(axes.shape)):
        source = axes.reading(mode).column
        places = places_of(axes.name(mode), header)
        if not places and isinstance(source, str):
            places = places_of(source, header)
        if mode in numbered and not (table and places):  # a frame's columns may be named by numbers
            places = [numbered[mode]]
        if len(places) > 1:
            raise ValueError(f"several columns are named {axes.name(mode)!r}")
        if places:
            columns.append(table.column(places[0]) if table else cells[header[places[0]]])
        else:
            absent.append(axes.name(mode))
    if absent:
        raise ValueError(f"labels are needed for {', '.join(absent)}")
    return columns
