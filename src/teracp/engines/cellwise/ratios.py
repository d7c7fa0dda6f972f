"""The engine of multiplicative updates: the nonzeros, sorted once for each mode."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...core.algebra import Factors
from ...core.sorting import index_dtype
from ...machine.memory import aligned_zeros
from ...machine.threads import SERIAL, Threads, shares, spans
from ..runs.rows import ArenaRows
from ..sparse.cells import RowFormat
from . import ratio_kernels as kernels
from .listed import ListedCells

PART = 1 << 17  # nonzeros of a task, whose model entries stay in cache
LEAST_SHARED = 1 << 16  # nonzeros, below which waking a thread costs more than it saves
CACHED_BYTES = 1 << 20  # rows that take less need no prefetching
STEP_BYTES = 1 << 20  # of the rows that a task updates
TINY = {4: 1e-30, 8: 1e-290}  # by the bytes of a number: added to a rate, so that none is zero


#: Some sums over nonzeros, from their values and the model's entries there.
Measure = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Nonzeros(Protocol):
    """What multiplicative updates need of the data."""

    shape: tuple[int, ...]
    dtype: np.dtype
    threads: Threads

    def pulls(
        self, rows: ArenaRows, mode: int, pull: Callable[..., Any], out: np.ndarray, measure: Measure | None
    ) -> Any:
        """Set ``out`` to the MTTKRP of ``pull(value, entry)``, and return the total of ``measure``."""
        ...


class _Sorted(NamedTuple):
    starts: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    parts: list[tuple[int, ...]]  #: first and last row, first and last entry


def _index_type(shape: Sequence[int], mode: int) -> np.dtype:
    longest = max(length for other, length in enumerate(shape) if other != mode)
    return np.dtype(np.uint16 if longest <= 1 << 16 else index_dtype(longest))


def sorted_bytes(shape: Sequence[int], count: int, modes: Sequence[int], dtype: np.dtype) -> int:
    each = (dtype.itemsize + (len(shape) - 1) * _index_type(shape, mode).itemsize for mode in modes)
    return count * sum(each) + 16 * sum(shape)


def engine_bytes(shape: Sequence[int], rank: int, dtype: np.dtype) -> int:
    return RowFormat.of(rank, dtype).size * (2 * sum(shape) + max(shape))


class SortedCells:
    """Prepared for the updates of ``modes``, in one precision."""

    def __init__(self, cells: ListedCells, modes: Sequence[int], dtype: np.dtype) -> None:
        self.cells, self.dtype, self.shape = cells, dtype, cells.shape
        self.threads = cells.threads if len(cells.values) >= LEAST_SHARED else SERIAL
        self.by_mode = dict(zip(modes[::-1], self.threads.map(self._sorted, modes[::-1])))

    def _sorted(self, mode: int) -> _Sorted:
        coords, count, order = self.cells.coords, len(self.cells.values), len(self.shape)
        starts = np.zeros(self.shape[mode] + 1, np.int64)
        kernels.row_starts(coords, mode, starts)
        index, values = np.empty(count * (order - 1), _index_type(self.shape, mode)), np.empty(count, self.dtype)
        kernels.sort_by_row(order)(coords, self.cells.values, mode, starts.copy(), index, values)
        pieces = shares(count, 2 * -(-count // (2 * PART)) if count >= LEAST_SHARED else 1)
        # A task ends with the row in which the next begins, so that every row, even an empty one, is written.
        firsts = [0, *(np.searchsorted(starts, [piece.start for piece in pieces[1:]], "right") - 1).tolist()]
        lasts = [*(first + 1 for first in firsts[1:]), self.shape[mode]]
        return _Sorted(starts, index, values, [(*rows, p.start, p.stop) for *rows, p in zip(firsts, lasts, pieces)])

    def pulls(
        self, rows: ArenaRows, mode: int, pull: Callable[..., Any], out: np.ndarray, measure: Measure | None
    ) -> Any:
        starts, index, values, parts = self.by_mode[mode]
        row, gathers, tiny = rows.format, len(self.shape) - 1, self.dtype.type(TINY[self.dtype.itemsize])
        cached = (sum(self.shape) - len(out)) * row.size <= CACHED_BYTES
        kernel = kernels.gather_pulls(pull, row.width, row.tiles > 1, gathers, 0 if cached else row.ahead(gathers))
        bases, own = rows.others(mode), rows.bases[mode]

        def run(part: tuple[int, ...]) -> tuple[np.ndarray, Any]:
            head, count = np.empty((1, row.stride), self.dtype), part[3] - part[2]
            entries = np.empty(count if measure else 0, self.dtype)
            kernel(*part, starts, index, values, bases, own, rows.arena, tiny, head, out, entries)
            with np.errstate(all="ignore"):  # the sums tell of overflow
                return head[0], measure(values[part[2] : part[3]], entries) if measure else 0

        out[0], total = 0, 0
        for part, (head, measured) in zip(parts, self.threads.map(run, parts)):
            out[part[0]] += head
            total = total + measured
        everyone = self.cells.everyone
        if everyone.size > 1:
            out[...] = everyone.sum(out)
        return everyone.sum(total) if measure else None


class RatioEngine:
    """A point, and the one before it. Each factor has two places in the arena, which take turns."""

    def __init__(self, cells: Nonzeros, pull: Callable[..., Any], factors: Factors) -> None:
        self._cells, self._pull, self._rank = cells, pull, factors[0].shape[1]
        self._format = RowFormat.of(self._rank, cells.dtype)
        self._number = cells.dtype.type
        self._tiny = self._number(TINY[cells.dtype.itemsize])
        shape, stride = cells.shape, self._format.stride
        self._arena = aligned_zeros(2 * sum(shape), stride, cells.dtype)
        self._bases = np.cumsum([0, *shape[:-1]]).tolist()
        self._other_bases = [base + sum(shape) for base in self._bases]
        self._pulls = aligned_zeros(max(shape), stride, cells.dtype)
        for own, factor in zip(self.factors, factors):
            own[...] = factor
        #: By mode: the columns' sums, and once it has taken a step, the sum of its entries' logarithms.
        self.sums = [np.einsum("ir->r", factor, dtype=np.float64) for factor in factors]
        self.logs = [math.nan] * len(factors)
        self._other_sums, self._other_logs = list(self.sums), list(self.logs)

    def _rows(self, mode: int, bases: list[int]) -> np.ndarray:
        return self._arena[bases[mode] : bases[mode] + self._cells.shape[mode]]

    @property
    def factors(self) -> Factors:
        return [self._rows(mode, self._bases)[:, : self._rank] for mode in range(len(self._bases))]

    def gather(self, mode: int, measure: Measure | None = None) -> Any:
        """Find the pulls on a mode's rows. Returns the total of ``measure`` over the nonzeros."""
        rows = ArenaRows(self._arena, self._bases, self._format)
        return self._cells.pulls(rows, mode, self._pull, self._pulls[: self._cells.shape[mode]], measure)

    def step(self, mode: int, gains: np.ndarray, prior: float, momentum: float) -> None:
        """After ``gather``: move a mode to ``(factor * pulls + prior) * gains``, and on by ``momentum``."""
        current, earlier = self._rows(mode, self._bases), self._rows(mode, self._other_bases)
        padded, growths = np.zeros((2, self._format.stride), self._cells.dtype)
        padded[: self._rank], growths[: self._rank] = gains, self.sums[mode] / self._other_sums[mode]
        kernel = kernels.step_rows(min(self._format.width, 64 // padded.itemsize))
        numbers = self._number(prior), self._number(momentum), self._tiny

        def run(rows: slice) -> np.ndarray:
            totals = np.zeros((2, len(padded)))
            kernel(current[rows], earlier[rows], self._pulls[rows], padded, growths, *numbers, totals[0], totals[1])
            return totals[:, : self._rank]

        sums, logs = np.sum(self._cells.threads.map(run, spans(len(current), STEP_BYTES // padded.nbytes)), axis=0)
        self._other_sums[mode], self._other_logs[mode] = sums, math.log(2) * logs.sum()
        self.turn(mode)

    def turn(self, mode: int) -> None:
        """Exchange a factor with the one before it."""
        self._bases[mode], self._other_bases[mode] = self._other_bases[mode], self._bases[mode]
        self.sums[mode], self._other_sums[mode] = self._other_sums[mode], self.sums[mode]
        self.logs[mode], self._other_logs[mode] = self._other_logs[mode], self.logs[mode]

    def squares(self) -> float:
        """The model's squared norm."""
        grams = []
        for factor in self.factors:
            pieces = [factor[rows] for rows in spans(len(factor), max(STEP_BYTES // self._format.size, 4 * self._rank))]
            grams.append(sum(self._cells.threads.map(lambda rows: rows.T @ rows, pieces), np.float64(0)))
        return float(np.sum(math.prod(grams)))


def thinned(cells: ListedCells, unit: float) -> ListedCells:
    """An unbiased sample, in which each ``unit`` of the values' total falls to one cell."""
    room = min(int(cells.values.sum(dtype=np.float64) / unit) + 1, len(cells.values))
    places, values = np.empty(room, np.int64), np.empty(room)
    count = kernels.thin(cells.values, unit, places, values)
    coords, values = cells.coords[places[:count]], values[:count]
    return ListedCells(coords, values, None, cells.shape, True, cells.threads, cells.everyone)
