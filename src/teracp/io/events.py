"""From the columns of an event table to a labelled sparse tensor."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from ..core import cells
from ..core.axes import Reading
from ..core.columns import distinct_cells
from ..core.tensor import SparseTensor

Meaning = TypeVar("Meaning")


class Column(NamedTuple):
    name: str
    cells: pd.Series  #: indexed by line or row number
    unit: str | None  #: of the bins for its dates
    key: str | int  #: finds it in another such table: its name, or its position where there is no header


def _interpret(column: Column, meaning: Callable[[pd.Series], Meaning], where: str) -> tuple[np.ndarray, Meaning]:
    """Each row's code, and what the distinct cells mean."""
    codes, distinct = distinct_cells(column.cells)
    try:
        return codes, meaning(distinct)
    except cells.BadCell as bad:
        line = column.cells.index[np.argmax(codes == bad.args[0])]
        raise ValueError(f"{where} {line}, {column.name}: {bad.args[1]}") from None


def tensor_of(
    columns: Sequence[Column],
    has_value: bool,
    where: str,
    semicolons: bool,
    /,
    aggregate: Literal["sum", "mean"] | None = None,
    log1p: bool = False,
    absent: Literal["zero", "missing"] = "zero",
    decimal: str | None = None,
    dayfirst: bool | None = None,
    ignore_case: bool | None = None,
) -> SparseTensor:
    """The last column holds the values, if ``has_value``. ``where`` starts a message about a row.

    A table with ``semicolons`` is from a country in which 1.234 may be over a thousand.
    """
    if aggregate not in ("sum", "mean", None) or (aggregate == "mean" and not has_value):
        raise ValueError(f"aggregate must be 'sum', or 'mean' together with `value`, not {aggregate!r}")
    if decimal not in (".", ",", None):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    if not len(columns[0].cells):
        raise ValueError(f"{where.rpartition(',')[0]} has no rows")
    keys = columns[: len(columns) - has_value]
    if _ends_with_total(keys):
        raise ValueError(f"{where} {keys[0].cells.index[-1]} is a total, which would count everything twice: remove it")
    values = _values(columns[-1], decimal, semicolons, absent, where) if has_value else np.ones(len(columns[0].cells))
    given = Reading(dayfirst=dayfirst, decimal=decimal, ignore_case=ignore_case)
    indices, labels, readings = zip(*(_mode(column, given, semicolons, where) for column in keys))
    names = [
        column.name + f":{column.unit}" * (column.unit is not None and [k.name for k in keys].count(column.name) > 1)
        for column in keys
    ]
    coords, shape = np.stack(indices, axis=1), [len(mode) for mode in labels]
    known = ~np.isnan(values)
    must_be_single = aggregate is None and has_value and absent == "missing"
    if aggregate == "mean" or log1p:
        sums = SparseTensor(coords, values, shape, absent="missing")  # keeps the zeros, so that the counts line up
        counts = SparseTensor(coords[known], np.ones(known.sum()), shape).values if aggregate == "mean" else 1
        coords, values = sums.coords, sums.values / counts
        if log1p and (values <= -1).any():
            raise ValueError(f"log1p needs values above -1, and a cell holds {values.min():g}")
        values = np.log1p(values) if log1p else values
    tensor = SparseTensor(coords, values, shape, absent=absent, modes=names, labels=labels)
    if must_be_single and tensor.nnz < known.sum():
        first, second = _rows_of_one_cell(np.stack(indices, axis=1)[known], keys[0].cells.index[known])
        raise ValueError(
            f"{where}s {first} and {second} give two values for one cell: set `aggregate` to 'mean' or 'sum'"
        )
    tensor.axes = dataclasses.replace(tensor.axes, readings=readings)
    return tensor


def _ends_with_total(keys: Sequence[Column]) -> bool:
    """Beside its word, such a row has blanks, and perhaps the sums of keys that are numbers."""
    last = [str(column.cells.iloc[-1]).strip(" :").lower() for column in keys]
    words = [cell for cell in last if cell and not cells.NUMBER.fullmatch(cell)]
    return "" in last and len(words) == 1 and words[0] in ("total", "totals", "grand total", "sum")


def _rows_of_one_cell(coords: np.ndarray, lines: pd.Index) -> pd.Index:
    repeated = coords[pd.DataFrame(coords).duplicated().argmax()]
    return lines[(coords == repeated).all(axis=1)][:2]


def _mode(column: Column, given: Reading, semicolons: bool, where: str) -> tuple[np.ndarray, np.ndarray, Reading]:
    """Each row's index, the labels, and how they were read."""

    def meaning(distinct: pd.Series) -> tuple[np.ndarray, Reading]:
        decimal = given.decimal or (_decimal_mark(distinct) if semicolons else None)
        return cells.labels(distinct, given._replace(column=column.key, unit=column.unit, decimal=decimal))

    codes, (found, reading) = _interpret(column, meaning, where)
    blank = np.isnat(found) if found.dtype.kind in "Mm" else found == ""
    if blanks := np.count_nonzero(blank[codes]):
        warnings.warn(f"{blanks:,} rows have no {column.name}: they are kept, under a blank label", stacklevel=2)
    if found.dtype == object and reading.ignore_case is not False:
        folded = cells.folded(pd.Series(found))
        first = pd.Series(found).groupby(folded).transform("first").to_numpy(object)
        if reading.ignore_case:
            found = first
        elif (differ := first != found).any():
            pair = f"{first[differ][0]!r} and {found[differ][0]!r}"
            warnings.warn(
                f"{column.name} has both {pair}: they are kept apart unless you set `ignore_case`", stacklevel=2
            )
    labels, places = cells.in_order(found)
    if getattr(column.cells.dtype, "ordered", False) and not column.unit:
        # A blank's category is -1, so it comes first, as it does among sorted text.
        categories = np.empty(len(labels), np.int64)
        categories[places[codes]] = column.cells.cat.codes
        order = np.argsort(categories)
        labels, places = labels[order], np.argsort(order)[places]
    return places[codes], labels, reading


def _decimal_mark(text: pd.Series) -> str | None:
    """Among semicolons a comma is a decimal mark. So is a point that cannot be a thousands separator."""
    grouped = text.str.fullmatch(r"\s*-?[1-9]\d{0,2}\.\d{3}\s*")
    points = text.str.contains(r"\.[^,]*$") & ~grouped
    return "." if points.any() else ","


def _values(column: Column, decimal: str | None, semicolons: bool, absent: str, where: str) -> np.ndarray:
    def meaning(distinct: pd.Series) -> np.ndarray:
        if distinct.dtype.kind in "biuf":
            return distinct.to_numpy(np.float64, na_value=np.nan)
        return cells.numbers(distinct.astype(object).fillna(""), decimal, semicolons)

    if column.cells.dtype.kind in "biuf":
        values = meaning(column.cells)
    else:
        codes, numbers = _interpret(column, meaning, where)
        values = numbers[codes]
    if absent != "missing" and np.isnan(values).any():
        line = column.cells.index[np.argmax(np.isnan(values))]
        raise ValueError(f"{where} {line}, {column.name}: no value. With absent='missing', such cells are unknown")
    return values
