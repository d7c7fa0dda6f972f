"""From the columns of an event table to a labelled sparse tensor."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from ..core.tensor import SparseTensor
from . import cells


class Column(NamedTuple):
    name: str
    cells: pd.Series  #: indexed by line or row number
    unit: str | None  #: of the bins for its dates


def _interpret(column: Column, meaning: Callable[[pd.Series], np.ndarray], where: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row's code, and what the distinct cells mean."""
    codes, distinct = pd.factorize(column.cells, use_na_sentinel=False)
    distinct = pd.Series(np.asarray(distinct) if isinstance(distinct.dtype, pd.CategoricalDtype) else distinct)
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
    aggregate: Literal["sum", "mean"] = "sum",
    log1p: bool = False,
    absent: Literal["zero", "missing"] = "zero",
    decimal: str | None = None,
    dayfirst: bool | None = None,
    ignore_case: bool | None = None,
) -> SparseTensor:
    """The last column holds the values, if ``has_value``. ``where`` starts a message about a row.

    A table with ``semicolons`` is from a country in which 1.234 may be over a thousand.
    """
    if aggregate not in ("sum", "mean") or (aggregate == "mean" and not has_value):
        raise ValueError(f"aggregate must be 'sum', or 'mean' together with `value`, not {aggregate!r}")
    if decimal not in (".", ",", None):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    if not len(columns[0].cells):
        raise ValueError(f"{where.rpartition(',')[0]} has no rows")
    keys = columns[: len(columns) - has_value]
    last = sorted(str(column.cells.iloc[-1]).strip(" :").lower() for column in keys)
    if not any(last[:-1]) and last[-1] in ("total", "totals", "grand total", "sum"):
        raise ValueError(f"{where} {keys[0].cells.index[-1]} is a total, which would count everything twice: remove it")
    values = _values(columns[-1], decimal, semicolons, absent, where) if has_value else np.ones(len(columns[0].cells))
    indices, labels = zip(*(_mode(column, dayfirst, ignore_case, where) for column in keys))
    names = [
        column.name + f":{column.unit}" * (column.unit is not None and [k.name for k in keys].count(column.name) > 1)
        for column in keys
    ]
    coords, shape = np.stack(indices, axis=1), [len(mode) for mode in labels]
    known = ~np.isnan(values)
    if aggregate == "mean" or log1p:
        sums = SparseTensor(coords, values, shape, absent="missing")  # keeps the zeros, so that the counts line up
        counts = SparseTensor(coords[known], np.ones(known.sum()), shape).values if aggregate == "mean" else 1
        coords, values = sums.coords, sums.values / counts
        if log1p and (values <= -1).any():
            raise ValueError(f"log1p needs values above -1, and a cell holds {values.min():g}")
        values = np.log1p(values) if log1p else values
    return SparseTensor(coords, values, shape, absent=absent, modes=names, labels=labels)


def _mode(column: Column, dayfirst: bool | None, ignore_case: bool | None, where: str) -> tuple[np.ndarray, np.ndarray]:
    def meaning(distinct: pd.Series) -> np.ndarray:
        return (
            cells.binned(cells.dates(distinct, dayfirst), column.unit)
            if column.unit
            else cells.labels(distinct, dayfirst)
        )

    codes, found = _interpret(column, meaning, where)
    if blanks := np.count_nonzero((np.isnat(found) if found.dtype.kind == "M" else found == "")[codes]):
        warnings.warn(f"{blanks:,} rows have no {column.name}: they are kept, under a blank label", stacklevel=2)
    if found.dtype == object and ignore_case is not False:
        folded = pd.Series(found).str.normalize("NFKC").str.casefold()
        first = pd.Series(found).groupby(folded).transform("first").to_numpy(object)
        if ignore_case:
            found = first
        elif (differ := first != found).any():
            pair = f"{first[differ][0]!r} and {found[differ][0]!r}"
            warnings.warn(
                f"{column.name} has both {pair}: they are kept apart unless you set `ignore_case`", stacklevel=2
            )
    labels, places = cells.in_order(found)
    return places[codes], labels


def _values(column: Column, decimal: str | None, semicolons: bool, absent: str, where: str) -> np.ndarray:
    if column.cells.dtype.kind in "biuf":
        values = column.cells.to_numpy(np.float64, na_value=np.nan)
    else:
        codes, numbers = _interpret(
            column, lambda distinct: cells.numbers(distinct.fillna(""), decimal, semicolons), where
        )
        values = numbers[codes]
    if absent != "missing" and np.isnan(values).any():
        line = column.cells.index[np.argmax(np.isnan(values))]
        raise ValueError(f"{where} {line}, {column.name}: no value. With absent='missing', such cells are unknown")
    return values
