"""A number for each distinct cell of a column, kept from one batch of rows to the next."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...core.axes import Reading
from ...core.columns import factorized
from ...core.dates import EPOCHS, EVIDENT_EPOCHS
from ...core.numerals import cast
from .digests import digests
from .pieces import TEXT, arrow, compact

RECENT_SHARE = 0.125  # of the settled keys: when there are more recent ones, a new hash table is worth its making
QUARTER_HOUR = 900  # seconds. Every zone's offset has been a multiple of it since 1979
ZONES_SETTLED = 3e8  # seconds from 1970 to the middle of that year
_MINUTES = r"([ T]\d\d?):[0-5]\d(?::[0-5]\d(?:\.\d+)?)?( ?[AaPp][Mm])?$"  # of a time without an offset
_SECONDS = r"(\d:[0-5]\d):[0-5]\d(?:\.\d+)?"


class Specimens(NamedTuple):
    """Cells as a table spelled them, and where."""

    cells: pd.Series
    places: np.ndarray
    column: str
    semicolons: bool

    def taken(self, rows: np.ndarray) -> Specimens:
        return self._replace(cells=self.cells.take(rows).reset_index(drop=True), places=self.places[rows])


class _Page:
    """The keys of one kind that have been seen. A key's code is its place among them."""

    def __init__(self, keys: pd.Series) -> None:
        self._settled: pd.Index | None = None  # the first keys, if they are plain numbers. It keeps its hash table
        self.recent = keys.iloc[:0].copy()  #: the others, which are hashed anew for each batch
        self.numbers = np.empty(0, np.int32)  #: by code
        self.text = pa.array([], pa.large_string())  #: by code, where the keys are digests

    def codes(self, keys: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Each key's code, and where each new code first appears."""
        settled, recent = len(self.numbers) - len(self.recent), len(self.recent)
        codes = np.full(len(keys), -1) if self._settled is None else self._settled.get_indexer(keys)
        others = np.flatnonzero(codes < 0)
        found, distinct = factorized(pd.concat([self.recent, keys.take(others)], ignore_index=True))
        codes[others] = settled + found[recent:]
        self.recent = pd.Series(distinct, dtype=keys.dtype)
        if isinstance(keys.dtype, np.dtype) and keys.dtype.kind in "iufMm" and len(distinct) > RECENT_SHARE * settled:
            self._settled = distinct if self._settled is None else self._settled.append(distinct)
            self.recent = keys.iloc[:0].copy()
        return codes, others[first_places(found[recent:], recent, len(distinct))]


class Vocabulary:
    """``specimens`` has a cell for each number, in order. Cells with one number are sure to have one label."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._pages: dict[Any, _Page] = {}
        self.specimens: list[Specimens] = []
        self.size = 0
        self.bytes = 0

    def numbers(self, rows: Specimens) -> np.ndarray:
        """Of a batch's cells."""
        kind, keys = _time_keys(rows.cells, self._reading.epoch) if self._reading.unit else ("cells", rows.cells)
        if isinstance(keys.dtype, pd.ArrowDtype) and keys.dtype.kind in "iu" and not keys.hasnans:
            kind, keys = "whole numbers", pd.Series(arrow(keys).to_numpy())
        if keys.dtype != TEXT:
            page, codes, _ = self._entered(kind, keys, rows)
            return page.numbers[codes]
        text = arrow(keys).fill_null("")
        short, is_exact = digests(text)
        page, codes, firsts = self._entered(f"digests of {kind}", pd.Series(short), rows)
        if len(firsts):
            page.text = pa.concat_arrays([page.text, *text.take(firsts).chunks])
        numbers = page.numbers[codes]
        if not is_exact and len(others := np.flatnonzero(pc.not_equal(page.text.take(codes), text))):
            page, codes, _ = self._entered(kind, keys.take(others), rows.taken(others))  # they share a digest
            numbers[others] = page.numbers[codes]
        return numbers

    def _entered(self, kind: str, keys: pd.Series, rows: Specimens) -> tuple[_Page, np.ndarray, np.ndarray]:
        """The keys' page, and what its ``codes`` gives. Each new key gets a number and a specimen."""
        page = self._pages.setdefault((kind, rows.cells.dtype, rows.semicolons), _Page(keys))
        codes, firsts = page.codes(keys)
        if len(firsts):
            new = rows.taken(firsts)
            self.specimens.append(new)
            page.numbers = np.concatenate([page.numbers, np.arange(self.size, self.size + len(firsts), dtype=np.int32)])
            self.size += len(firsts)
            self.bytes += arrow(new.cells).nbytes if new.cells.dtype == TEXT else 0
        return page, codes, firsts

    @property
    def recent(self) -> int:
        """How many keys each batch must go over, however few rows it has."""
        return max((len(page.recent) for page in self._pages.values()), default=0)

    def close(self) -> None:
        """No more cells will come."""
        self._pages.clear()


def first_places(codes: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Where some codes first appear. They were given in order, so it is where the highest so far reaches each."""
    return np.maximum.accumulate(codes).searchsorted(np.arange(start, stop)) if stop > start else np.empty(0, np.int64)


def _time_keys(cells: pd.Series, epoch: str | None) -> tuple[str, pd.Series]:
    """Keys that are equal only for times of one hour, and their kind. A log's times are nearly all distinct."""
    if cells.dtype.kind in "iuf":
        is_whole = cells.dtype.kind != "f" and not cells.hasnans
        return _count_keys(cells.to_numpy(np.int64) if is_whole else cells.to_numpy(np.float64, na_value=np.nan), epoch)
    if cells.dtype.kind == "M" and not isinstance(cells.dtype, pd.ArrowDtype):
        return _clock_keys(pa.array(cells))
    if cells.dtype != TEXT:
        return "cells", cells
    text = arrow(cells)
    if not pc.min(pc.binary_length(text)).as_py():
        text = pc.if_else(pc.equal(text, ""), None, text)
    for kind in (pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        if (times := cast(text, kind)) is not None:
            return _clock_keys(times)
    for kind in (pa.int64(), pa.float64()):
        if (counts := cast(text, kind)) is not None:
            return _count_keys(counts.to_numpy(), epoch)
    text = pc.replace_substring_regex(text, _MINUTES, r"\1:00\2")
    return "text", compact(pc.replace_substring_regex(text, _SECONDS, r"\1"))


def _clock_keys(times: Any) -> tuple[str, pd.Series]:
    seconds = times.to_numpy(zero_copy_only=False).astype("M8[s]").view(np.int64)
    if times.type.tz is None:
        return "clock", pd.Series(seconds // 3600)
    return "instant", pd.Series(np.where(seconds < ZONES_SETTLED, seconds, seconds - seconds % QUARTER_HOUR))


def _count_keys(counts: np.ndarray, epoch: str | None) -> tuple[str, pd.Series]:
    """Of numbers that count from 1970. The others, such as 20240131, stay as they are."""
    keys = counts
    for unit, (low, high) in ({epoch: (0, np.inf)} if epoch else EVIDENT_EPOCHS).items():
        step = QUARTER_HOUR * EPOCHS[unit]
        keys = np.where((counts >= low) & (counts < high), counts // step * step, keys)
    return f"counts in {keys.dtype}", pd.Series(keys)
