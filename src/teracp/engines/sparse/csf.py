"""Compressed sparse fibers (Smith and Karypis): a prefix tree of the indices, so that a fiber shares its products."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from ...core.algebra import Factors
from ...core.seams import Consumer, Result
from ...core.sorting import index_dtype, run_heads, sort_order, take
from ...machine.arrays import CACHE_BYTES
from ...machine.memory import aligned_zeros
from ...machine.threads import Threads, shares, spans
from . import kernels
from .arena import Arena
from .cells import Cells, RowFormat
from .plan import Modes
from .tree_engine import TASK_ENTRIES


class PrefixTree(NamedTuple):
    """``modes`` from the root down, and the arrays that ``kernels.walk_fibers`` describes."""

    modes: Modes
    forks: np.ndarray
    ids: np.ndarray
    starts: np.ndarray
    leaves: np.ndarray
    values: np.ndarray


def build(cells: Cells, modes: Modes, threads: Threads) -> PrefixTree:
    columns = [cells.coords[:, mode] for mode in modes]
    order = sort_order(columns, [cells.shape[mode] for mode in modes], threads)
    dtype, depth = index_dtype(max(cells.shape)), len(modes) - 1
    forks, ids = np.full(len(cells), depth, np.uint8), []
    for level in range(depth):
        column = take(columns[level], order, dtype, threads)
        forks[run_heads([column]) & (forks > level)] = level
        ids.append(column[forks <= level])
    starts = np.append(np.flatnonzero(forks < depth), len(cells))
    leaves, values = (take(columns[-1], order, dtype, threads), take(cells.values, order, cells.copy_dtype, threads))
    return PrefixTree(modes, forks[starts[:-1]], np.concatenate(ids), starts, leaves, values)


def _divide(tree: PrefixTree, threads: int) -> list[tuple[int, int, np.ndarray]]:
    """Ranges of fibers with equal entries, each with the cursors of its first fiber's path."""
    ways = int(np.clip(len(tree.leaves) // TASK_ENTRIES, 1, threads))
    cuts = np.searchsorted(tree.starts, [0, *(part.stop for part in shares(len(tree.leaves), ways))]).tolist()

    def nodes_through(fiber: int) -> np.ndarray:
        """How many nodes each level has, up to and including a fiber's path."""
        return np.array([np.count_nonzero(tree.forks[: fiber + 1] <= level) for level in range(len(tree.modes) - 1)])

    sizes = nodes_through(len(tree.forks))
    return [(a, b, sizes.cumsum() - sizes + nodes_through(a) - 1) for a, b in itertools.pairwise(cuts)]


class CsfEngine:
    """One tree serves every mode, or each mode has its own. Threads add into private outputs."""

    def __init__(self, factors: Factors, trees: list[PrefixTree], row: RowFormat, threads: Threads) -> None:
        self._arena, self._row, self._threads = Arena(factors, row, {}, threads), row, threads
        self.factors = self._arena.factors
        self._trees = [(tree, _divide(tree, threads.count)) for tree in trees]
        ways = len(self._trees[0][1])
        self._private = [aligned_zeros(max(map(len, factors)), row.stride, row.dtype) for _ in range(ways)]

    def changed(self, mode: int) -> None:
        """Nothing is cached."""

    def equations(self, mode: int, consume: Consumer[Result]) -> list[Result]:
        tree, ranges = min(self._trees, key=lambda pair: pair[0].modes.index(mode))
        walk = kernels.walk_fibers(self._row.width, self._row.ahead(4))
        bases, level = np.array([self._arena.base[m,] for m in tree.modes]), tree.modes.index(mode)

        def accumulate(way: int) -> None:
            first, last, cursors = ranges[way]
            walk(first, last, level, cursors, *tree[1:], bases, self._arena.rows, self._private[way])

        def reduce(rows: slice) -> Result:
            total = self._private[0][rows].copy()
            for private in self._private[1:]:
                total += private[rows]
            for private in self._private:
                private[rows] = 0
            return consume(rows, total[:, : self._arena.rank], None)

        self._threads.map(accumulate, range(len(ranges)))
        return self._threads.map(reduce, spans(len(self.factors[mode]), CACHE_BYTES // 2 // self._row.size))
