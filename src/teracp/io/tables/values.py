"""A table's values, a batch at a time, though only the whole column can settle its decimal mark."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from ...core.columns import BadCell, as_series, distinct_cells
from ...core.numerals import MARKS, Numerals
from .pieces import arrow

WITNESSES = 8  # of each kind: enough that a fault is laid on the odd cell, and not on the many

Where = Callable[[int], str]  #: a row's place, in words
Witnesses = list[tuple[int, str]]  #: places and cells


class Values:
    """The value column of the files of one dialect. It keeps the few cells that bear on the decimal mark."""

    def __init__(self, decimal: str | None) -> None:
        self._marks = decimal or MARKS  # those that have served every cell so far
        self._witnesses: dict[str, Witnesses] = {}

    @property
    def refuted(self) -> bool:
        return not self._marks

    @property
    def witnesses(self) -> Witnesses:
        return [witness for some in self._witnesses.values() for witness in some]

    def read(self, cells: pd.Series, places: np.ndarray) -> list[np.ndarray]:
        """The values, NaN where unknown. If they depend on the mark: those by a point, and those by a comma."""
        if isinstance(cells.dtype, pd.ArrowDtype) and pa.types.is_decimal(cells.dtype.pyarrow_dtype):
            return [arrow(cells).cast(pa.string()).cast(pa.float64()).to_numpy()]  # a direct cast rounds worse
        if cells.dtype.kind in "biuf":
            return [cells.to_numpy(np.float64, na_value=np.nan)]
        codes, distinct = distinct_cells(as_series(cells))
        if distinct.dtype.kind in "biuf":
            return [distinct.to_numpy(np.float64, na_value=np.nan)[codes]]
        numerals = Numerals(distinct.astype(str).where(distinct.notna(), ""), self._marks)
        faults = {mark: numerals.faults(mark) & ~numerals.is_truth for mark in self._marks}
        kinds = {"number": numerals.is_number, "truth": numerals.is_truth, "differ": numerals.differ()}
        for kind, found in (kinds | {"comma": numerals.has_comma()} | faults).items():
            kept = self._witnesses.setdefault(kind, [])
            for code in np.flatnonzero(found)[: WITNESSES - len(kept)]:
                kept.append((int(places[np.argmax(codes == code)]), numerals.text[code].as_py()))
        self._marks = "".join(mark for mark in self._marks if not faults[mark].any())
        return [numerals.values(mark)[codes] for mark in self._marks[: 2 if kinds["differ"].any() else 1]]


def decimal_mark(witnesses: Sequence[tuple[int, str]], decimal: str | None, semicolons: bool, where: Where) -> str:
    """The one that serves the whole column. ``where`` must name the column too."""
    ordered = sorted(set(witnesses))
    try:
        return Numerals(pd.Series([cell for _, cell in ordered], dtype=str), decimal or MARKS).mark(semicolons)
    except BadCell as bad:
        raise ValueError(f"{where(ordered[bad.args[0]][0])}: {bad.args[1]}") from None
