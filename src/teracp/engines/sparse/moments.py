"""Each row's own normal equations over the listed cells, from one gather of rank-wide rows.

The masked engine gathers the products of all pairs of columns. Here a cell's row of the Khatri-Rao product is gathered
once, and the outer products of a batch of those are summed in registers. Under a prior, a factor row is followed by its
second moments, so that the same gather multiplies both.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from numba import int64 as signed
from numba import uint64 as unsigned

from ...core.algebra import Factors
from ...core.seams import Consumer, Coverage, Engine, MomentConsumer, Result, Rows
from ...machine.arrays import CACHE_BYTES
from ...machine.simd import kernel, load, prefetch, splat, store
from ...machine.threads import Threads
from ..dense.kernels import REGISTER, ROWS, tile
from .cells import Cells, RowFormat
from .kernels import UNROLLED
from .plan import Modes, SparsePlan
from .problem import SparseProblem
from .segments import Segments
from .tree_engine import TreeEngine

BATCH = 64  # gathered rows, which stay in the first level of cache
AHEAD = 12  # entries to prefetch: the products between batches give rows time to come
LANES = REGISTER // 8
BLOCK_BYTES = 2 * CACHE_BYTES  # of Gram matrices that are handed out at once


@functools.cache
def gather_moments(width: int, tiled: bool, gathers: int, tail: int) -> Callable[..., None]:
    """For z, the product of an entry's gathered rows: the sums over each row's entries of value * z, z, and z z'.

    They follow each other in a row of ``out``, and the last is of z's first ``rank`` numbers alone.
    The other arguments are those of ``gather_sum`` for a child of the root. A last tile of
    ``tail`` rows or fewer has code of its own.
    """
    lanes, pair, height, batch, ahead = LANES, 2 * LANES, ROWS, BATCH, AHEAD

    @kernel
    def sum_moments(
        rank: int,
        first: int,
        last: int,
        begin: int,
        end: int,
        starts: np.ndarray,
        via: None,
        index: np.ndarray,
        skip: int | None,
        values: np.ndarray,
        parents: None,
        shared: None,
        bundle_ends: None,
        parent: None,
        bases: np.ndarray,
        arena: np.ndarray,
        out: np.ndarray,
    ) -> None:
        count = gathers if gathers else len(bases)
        stride = arena.shape[1] if tiled else width
        columns = count if skip is None else count + 1
        side = -(-rank // lanes) * lanes
        spare = np.zeros(batch * stride + side * side + lanes)
        spare = spare[-signed(spare.ctypes.data) // 8 % lanes :]  # on a cache line
        gram = spare[batch * stride :]
        for row in range(first, last):
            low, high = max(starts[unsigned(row)], begin), min(starts[unsigned(row + 1)], end)
            result = out[unsigned(row - first)]
            if low >= high:
                result[:] = 0
                continue
            for start in range(low, high, batch):
                stop = min(start + batch, high)
                for part in range(0, stride, width):
                    weighted = splat(arena, 0, width) if start == low else load(result, part, width)
                    plain = splat(arena, 0, width) if start == low else load(result, stride + part, width)
                    for entry in range(start, stop):
                        coming = min(entry + ahead, end - 1)
                        term = splat(arena, 1, width)
                        for k in range(count):
                            column = k if skip is None else k + (k >= skip)
                            base = bases[unsigned(k)] * stride + part
                            prefetch(arena, base + signed(index[unsigned(coming * columns + column)]) * stride, width)
                            at = base + signed(index[unsigned(entry * columns + column)]) * stride
                            term *= load(arena, at, width)
                        store(spare, (entry - start) * stride + part, term)
                        weighted += term * splat(arena, values[unsigned(entry)], width)
                        plain += term
                    store(result, part, weighted)
                    store(result, stride + part, plain)
                # Only the tiles on and below the diagonal, two registers wide where there are that many columns.
                strides = (1, stride, stride, side)
                for r in range(0, rank, height):
                    rows, reach = rank - r, min(r + height, rank)
                    for s in range(0, reach, pair):
                        at, sizes = r * side + s, (rows, pair, stop - start, start - low)
                        if s + lanes < reach and rows > tail:
                            tile(spare, r, spare, s, gram, at, strides, sizes, pair, 2, height)
                        elif s + lanes < reach:
                            tile(spare, r, spare, s, gram, at, strides, sizes, pair, 2, tail)
                        else:
                            tile(spare, r, spare, s, gram, at, strides, sizes, lanes, 2, height)
            for r in range(rank):
                for s in range(r + 1):
                    entry = gram[unsigned(r * side + s)]
                    result[unsigned(2 * stride + r * rank + s)] = result[unsigned(2 * stride + s * rank + r)] = entry

    return sum_moments


class MomentsProblem(SparseProblem):
    """Listed cells whose others are missing, on the CPU. ``plan`` is a flat tree."""

    def __init__(
        self,
        cells: Cells,
        plan: SparsePlan,
        dtype: np.dtype,
        order: Modes,
        threads: Threads,
        scale: float,
        coverage: Coverage,
    ) -> None:
        super().__init__(cells, plan, dtype, order, threads, scale)
        self.survey = self.survey._replace(coverage=coverage)
        self.residual_by_identity = False

    def engine(self, factors: Factors, dtype: np.dtype | None = None) -> MomentsEngine:
        return MomentsEngine(factors, False, self._sums)

    def uncertain_engine(self, factors: Factors) -> MomentsEngine:
        return MomentsEngine(factors, True, self._sums)

    def _sums(self, rows: Factors, rank: int, row: RowFormat) -> Engine:
        return _Sums(rows, rank, self.plan, self._structure, row, self.threads)

    def residual(self, factors: Factors) -> float:
        return self.listed_error(factors)


class _Sums(TreeEngine):
    """A tree whose leaves are the rows of ``gather_moments``."""

    def __init__(
        self,
        factors: Factors,
        rank: int,
        plan: SparsePlan,
        segments: dict[Modes, Segments],
        row: RowFormat,
        threads: Threads,
    ) -> None:
        self._rank = rank
        super().__init__(factors, plan, segments, row, threads)

    def _results(self) -> tuple[int, int, int]:
        length = 2 * self._row.stride + self._rank**2
        return max(BLOCK_BYTES // (8 * length), 1), length, length

    def _kernel(self, gathers: int, depth: int, cached: bool) -> Callable[..., None]:
        row, unrolled = self._row, gathers if gathers <= UNROLLED else 0
        tail = 2 if self._rank % ROWS <= 2 else 4
        compiled = gather_moments(row.width, row.tiles > 1, unrolled, tail)
        return functools.partial(compiled, self._rank)


class MomentsEngine:
    """``sums(rows, rank, format)`` makes an engine whose right-hand sides are laid out as by ``gather_moments``."""

    def __init__(self, factors: Factors, uncertain: bool, sums: Callable[[Factors, int, RowFormat], Engine]) -> None:
        self._rank = rank = factors[0].shape[1]
        self._row = RowFormat.of_moments(rank, uncertain)
        rows = [np.hstack([factor, np.square(factor)]) for factor in factors] if uncertain else factors
        self._sums = sums(rows, rank, self._row)
        self.factors = [wide[:, :rank] for wide in self._sums.factors]

    def changed(self, mode: int, variances: np.ndarray | None = None) -> None:
        if variances is not None:
            self._sums.factors[mode][:, self._rank :] = np.square(self.factors[mode]) + variances
        self._sums.changed(mode)

    def _grams(self, sums: np.ndarray) -> np.ndarray:
        return sums[:, 2 * self._row.stride :].reshape(-1, self._rank, self._rank)

    def equations(self, mode: int, consume: Consumer[Result]) -> list[Result]:
        return self._sums.equations(mode, lambda rows, sums, _: consume(rows, sums[:, : self._rank], self._grams(sums)))

    def moments(self, mode: int, consume: MomentConsumer[Result]) -> list[Result]:
        rank = self._rank

        def unpack(rows: Rows, sums: np.ndarray, _: np.ndarray | None) -> Result:
            grams, squares = self._grams(sums), sums[:, self._row.stride + rank :][:, :rank]
            return consume(rows, sums[:, :rank], grams, squares - grams.diagonal(axis1=1, axis2=2))

        return self._sums.equations(mode, unpack)
