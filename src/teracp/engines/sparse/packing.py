"""The kernels that set a tree up: they read tuples of indices, and count, sort and pack them.

Those that sort go through a batch of entries one column at a time, so that the same code serves every order and
every edge. A ``Recipe`` says which numbers to make of a tuple.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import int64 as signed
from numba import uint64 as unsigned

from ...machine.simd import kernel, prefetch

BATCH = 256  # entries whose tuples and destinations stay in the first level of cache


class Recipe(NamedTuple):
    """Number n has the digits ``bounds[n]`` to ``bounds[n + 1]``. Each is a column, in the base of its length."""

    bounds: np.ndarray
    columns: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, numbers: Sequence[Sequence[int]], lengths: Sequence[int]) -> Recipe:
        """``numbers`` has the columns of each, and ``lengths`` the length of every column."""
        columns = [column for digits in numbers for column in digits]
        bounds = np.cumsum([0, *map(len, numbers)])
        return cls(bounds, np.array(columns, np.int64), np.array([lengths[column] for column in columns], np.int64))


@kernel
def _spell(tuples: np.ndarray, first: int, count: int, recipe: Recipe, number: int, out: np.ndarray) -> None:
    """One of the recipe's numbers, for each of ``count`` tuples. A literal ``number`` would have it compiled again."""
    low, high = recipe.bounds[number], recipe.bounds[number + 1]
    column = unsigned(recipe.columns[low])
    for e in range(count):
        out[unsigned(e)] = tuples[unsigned(first + e), column]
    for digit in range(low + 1, high):
        column, length = unsigned(recipe.columns[digit]), recipe.lengths[digit]
        for e in range(count):
            out[unsigned(e)] = out[unsigned(e)] * length + tuples[unsigned(first + e), column]


@kernel
def count_keys(tuples: np.ndarray, key: Recipe, counts: np.ndarray, numbers: np.ndarray) -> None:
    """``numbers`` is room for a batch."""
    for first in range(0, len(tuples), BATCH):
        count = min(BATCH, len(tuples) - first)
        _spell(tuples, first, count, key, signed(0), numbers)
        for e in range(count):
            counts[unsigned(numbers[unsigned(e)])] += 1


@kernel
def place(
    tuples: np.ndarray,
    offset: int,
    key: Recipe,
    cursors: np.ndarray,
    tables: Recipe,
    index: np.ndarray,
    values: np.ndarray | None,
    carried: np.ndarray,
    numbers: np.ndarray,
    slots: np.ndarray,
) -> None:
    """One share of a counting sort, whose first entry is number ``offset``. Each goes where its key's cursor points.

    Without cursors, it keeps its place. There ``index`` gets its row of each table, and ``carried``, unless that is
    empty, its value or, without ``values``, its number. ``numbers`` and ``slots`` are room for a batch.
    """
    width = len(tables.bounds) - 1
    for first in range(0, len(tuples), BATCH):
        count = min(BATCH, len(tuples) - first)
        if len(cursors):
            _spell(tuples, first, count, key, signed(0), numbers)
            for e in range(count):
                row = unsigned(numbers[unsigned(e)])
                slot = signed(cursors[row])
                cursors[row], slots[unsigned(e)] = slot + 1, slot
                prefetch(index, slot * width, 1)
                prefetch(carried, slot, 1)
        else:
            for e in range(count):
                slots[unsigned(e)] = offset + first + e
        for table in range(width):
            _spell(tuples, first, count, tables, table, numbers)
            for e in range(count):
                index[unsigned(slots[unsigned(e)] * width + table)] = numbers[unsigned(e)]
        for e in range(count if len(carried) else 0):
            carried[unsigned(slots[unsigned(e)])] = (
                offset + first + e if values is None else values[unsigned(first + e)]
            )


@kernel
def lowest_hashes(coords: np.ndarray, modes: np.ndarray, lowest: np.ndarray) -> None:
    """Hash each tuple to one of 4096 buckets and a number below 2^52, and keep each bucket's least."""
    for e in range(len(coords)):
        h = unsigned(1)
        for mode in modes:
            h = (h + unsigned(coords[e, unsigned(mode)])) * unsigned(0x9E3779B97F4A7C15)
            h ^= h >> unsigned(29)
        h *= unsigned(0xD6E8FEB86659FD93)
        bucket, number = h >> unsigned(52), h & unsigned((1 << 52) - 1)
        if number < lowest[bucket]:
            lowest[bucket] = number
