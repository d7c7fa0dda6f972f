"""The canonical form of a list of cells: sorted, distinct and finite."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ..machine.arrays import plain
from ..machine.threads import Threads, cores
from . import checks, sorting
from .sorting import STEP, run_heads, sort_order, take

Absent = Literal["zero", "missing"]
Entries = tuple[np.ndarray, np.ndarray]  #: coordinates of shape (entries, order), and a value for each


def check_absent(absent: Any) -> None:
    if absent not in ("zero", "missing"):
        raise ValueError(f"absent must be 'zero' or 'missing', not {absent!r}")


def one_each(values: Any, coords: np.ndarray) -> np.ndarray:
    values = plain(values)
    if values.shape != (len(coords),):
        raise ValueError(f"there are {len(coords)} coordinates, but values has shape {values.shape}")
    return values


def known(coords: np.ndarray, values: np.ndarray, absent: str) -> Entries:
    """Where unlisted cells are unknown, NaN says the same as no entry."""
    if absent == "missing" and (unknown := np.isnan(values)).any():
        return coords[~unknown], values[~unknown]
    return coords, values


def _check_finite(coords: np.ndarray, values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        entry = np.argmin(np.isfinite(values))
        cell = tuple(coords[entry].tolist())
        if np.isnan(values[entry]):
            raise ValueError(f"the value at {cell} is NaN: unknown cells need absent='missing'")
        raise ValueError(f"the value at {cell} is infinite")


def listed(coords: np.ndarray, values: np.ndarray, absent: str) -> Entries:
    """Of distinct cells, those that a tensor lists. A value that is not finite is refused."""
    _check_finite(coords, values)
    if absent == "zero" and not values.all():
        return coords[values != 0], values[values != 0]
    return coords, values


def summed(coords: np.ndarray, values: np.ndarray, needed: Sequence[int], index: type, absent: str) -> Entries:
    """New arrays of the sorted, distinct cells, with indices of the type ``index``. All are below ``needed``."""
    dtype = checks.working_dtype(values.dtype)
    lengths = [max(length, 1) for length in needed]
    with Threads(cores()) as threads:
        if len(values) >= sorting.COMPILED_ENTRIES:
            from . import radix

            if (packing := radix.Packing(lengths)).whole:
                cells = radix.summed(
                    coords, values.astype(dtype, copy=False), packing, index, absent != "zero", threads
                )
                _check_finite(*cells)
                return cells
        order = sort_order(list(coords.T), lengths, threads)
        coords = take(coords, order, index, threads)
        values = take(values, order, dtype, threads)
    del order
    kept = _sum_in_place(coords, values, absent)
    if 2 * kept < len(values):
        return coords[:kept].copy(), values[:kept].copy()
    return coords[:kept], values[:kept]


def _sum_in_place(coords: np.ndarray, values: np.ndarray, absent: str) -> int:
    """Sum the repeats of sorted cells, a stretch of whole runs at a time, and say how many cells are left."""
    heads, kept, start = np.append(run_heads(list(coords.T)), True), 0, 0
    while start < len(values):
        stop = min(start + STEP, len(values))
        stop += int(heads[stop:].argmax())
        cells, sums = coords[start:stop], values[start:stop]
        if not heads[start:stop].all():
            firsts = np.flatnonzero(heads[start:stop])
            cells = cells.take(firsts, axis=0)
            with np.errstate(over="ignore", invalid="ignore"):
                sums = np.add.reduceat(sums, firsts, dtype=np.float64).astype(values.dtype)
        cells, sums = listed(cells, sums, absent)
        if kept + len(sums) < stop:
            coords[kept : kept + len(sums)], values[kept : kept + len(sums)] = cells, sums
        kept, start = kept + len(sums), stop
    return kept


def in_order(coords: np.ndarray, repeats: bool = False) -> bool:
    """Whether each cell comes after the one before, or with ``repeats`` is the same."""
    ascending = np.full(max(len(coords) - 1, 0), repeats)
    for column in coords.T[::-1]:
        ascending = (column[1:] > column[:-1]) | ((column[1:] == column[:-1]) & ascending)
    return bool(ascending.all())
