"""Sparse MTTKRP on a GPU: a copy of the nonzeros per mode, sorted by output row and cut into equal chunks.

Every row that the kernel reads or writes is in one array: the factors, then the result, then the partial
sums of rows that cross a chunk. Those are added up by the same kernel, as a further, much shorter level.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from ...core.algebra import Factors
from ...core.seams import Consumer, Result
from ...core.sorting import index_dtype
from ...machine import arrays
from ..sparse.cells import Cells
from ..sparse.plan import Modes
from ..sparse.problem import ListedProblem
from .card import Card
from .kernels import sum_runs

SCHEME = "coo, a sorted copy per mode"
CHUNK = 128  # entries that a thread adds up
SORTING_BYTES = 48  # per entry, while a copy is made


class Level(NamedTuple):
    """The arguments of ``sum_runs`` that depend on the tensor alone."""

    indices: Any
    values: Any
    firsts: Any
    ends: Any
    targets: Any


def spare_rows(entries: int) -> int:
    """A bound on the partial sums of all levels: each boundary between chunks makes two at most."""
    partials = 2 * ((entries - 1) // CHUNK)
    return partials + spare_rows(partials) if partials > 0 else 0


def levels(xp: Any, indices: Any, values: Any, sizes: np.ndarray, result: int, spare: int) -> list[Level]:
    """For entries sorted by row, ``sizes`` to a row. ``result`` and ``spare`` are where those regions begin."""
    found, targets = [], result + np.flatnonzero(sizes)
    ends = sizes[sizes > 0].cumsum()
    while len(ends):
        chunks = np.arange(0, ends[-1], CHUNK)
        cuts = np.union1d(ends, chunks[1:])
        rows = np.searchsorted(ends, cuts)
        pieces = np.bincount(rows)
        partial, written = pieces[rows] > 1, targets[rows]
        written[partial] = partials = spare + np.arange(np.count_nonzero(partial))
        firsts = np.searchsorted(cuts, chunks, side="right")
        found.append(Level(indices, values, *map(xp.asarray, (firsts, cuts, written))))
        indices, values = xp.asarray(partials, indices.dtype), xp.ones(len(partials), values.dtype)
        ends, targets, spare = pieces[pieces > 1].cumsum(), targets[pieces > 1], spare + len(partials)
    return found


def _height(cells: Cells) -> int:
    return sum(cells.shape) + max(cells.shape) + spare_rows(len(cells))


def needed(cells: Cells, rank: int, card: Card) -> int:
    """The bytes that a fit adds to the card, at its peak."""
    width, modes = np.dtype(index_dtype(_height(cells))).itemsize, len(cells.shape)
    copies = modes * len(cells) * ((modes - 1) * width + cells.copy_dtype.itemsize + 1) + 16 * sum(cells.shape)
    pieces = min(3 * arrays.CARD_BYTES, 8 * len(cells) * (2 * rank + modes))  # of the error over the listed cells
    working = 8 * rank * (2 * _height(cells) + 6 * max(cells.shape)) + pieces
    building = len(cells) * (SORTING_BYTES + 2 * modes * width)
    return working if card.number in cells.built else copies + max(working, building)


class CardProblem(ListedProblem):
    def __init__(self, cells: Cells, dtype: np.dtype, order: Modes, card: Card, scale: float = 1.0) -> None:
        super().__init__(cells, dtype, order, scale, card.xp)
        self.name, key = SCHEME, card.number
        *self.bases, self.result = itertools.accumulate(cells.shape, initial=0)
        self.height = _height(cells)
        if key not in cells.built:
            cells.built.clear()
            cells.built[key] = self._sorted_copies(card)
        self.levels: list[list[Level]] = cells.built[key]

    def _sorted_copies(self, card: Card) -> list[list[Level]]:
        xp, cells, kind = self.xp, self.cells, index_dtype(self.height)
        columns = [card.put(np.asarray(column, kind)) for column in cells.coords.T]
        values, copies = card.put(np.asarray(cells.values, cells.copy_dtype)), []
        for mode, length in enumerate(self.shape):
            order = xp.argsort(columns[mode], kind="stable")
            starts = arrays.host(xp.searchsorted(columns[mode][order], xp.arange(length + 1, dtype=kind)))
            others = [other for other in range(len(columns)) if other != mode]
            indices = xp.empty((len(cells), len(others)), kind)
            for place, other in enumerate(others):
                indices[:, place] = columns[other][order] + self.bases[other]
            spare = self.result + max(self.shape)
            copies.append(levels(xp, indices.ravel(), values[order], np.diff(starts), self.result, spare))
        return copies

    def engine(self, factors: Factors, dtype: np.dtype | None = None) -> _Engine:
        return _Engine(self, factors, dtype or self.dtype)


class _Engine:
    def __init__(self, problem: CardProblem, factors: Factors, dtype: np.dtype) -> None:
        self._problem, self._rows = problem, problem.xp.empty((problem.height, factors[0].shape[1]), dtype)
        self.factors = [self._rows[base : base + length] for base, length in zip(problem.bases, problem.shape)]
        for own, given in zip(self.factors, factors):
            own[...] = problem.xp.asarray(given)

    def changed(self, mode: int) -> None:
        """Nothing is cached."""

    def equations(self, mode: int, consume: Consumer[Result]) -> list[Result]:
        rows, (length, rank) = self._rows, self.factors[mode].shape
        result = rows[self._problem.result :][:length]
        result.fill(0)
        for level in self._problem.levels[mode]:
            launch = sum_runs(len(level.indices) // len(level.values), CHUNK)
            launch(len(level.firsts) * rank, *level, rows.ravel(), rank, rows.dtype.type(0))
        return [consume(slice(None), result, None)]
