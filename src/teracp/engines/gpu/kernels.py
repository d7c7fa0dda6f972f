"""The CUDA kernels, in the Python that ``cupyx.jit`` compiles.

Each output entry is written by one thread, so there are no atomics and results repeat to the bit.
Arrays are flat. Scalars are passed as NumPy's, since a Python float would arrive as float32.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from cupyx import jit

BLOCK = 256  # threads
MOST_BLOCKS = 1 << 20  # beyond this a thread takes several items


def _launcher(function: Callable[..., None]) -> Callable[..., None]:
    """``launch(count, *arguments)`` runs ``function`` with a thread for each of ``count`` items."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # CuPy calls its compiler experimental
        kernel = jit.rawkernel()(function)

    def launch(count: int, *arguments: Any) -> None:
        if count:
            given = tuple(np.int64(a) if isinstance(a, int) else a for a in (count, *arguments))
            kernel((min(-(-count // BLOCK), MOST_BLOCKS),), (BLOCK,), given)

    return launch


@functools.cache
def sum_runs(gathers: int, chunk: int) -> Callable[..., None]:
    """For each run of entries, the sum of the values times ``gathers`` rows each, into the row that it targets.

    A thread takes one column of ``chunk`` entries, so the rank goes across the lanes of a warp, which
    then reads whole rows. Runs are not empty, and none crosses a chunk. ``firsts`` is each chunk's first.
    """

    def sum_runs(
        count: int, index: Any, values: Any, firsts: Any, ends: Any, targets: Any, rows: Any, rank: int, zero: float
    ) -> None:
        for item in range(jit.grid(1), count, jit.gridsize(1)):
            part = item // rank
            column = item - part * rank
            run = firsts[part]
            end = ends[run]
            total = zero
            for entry in range(part * chunk, min((part + 1) * chunk, len(values))):
                if entry == end:
                    rows[targets[run] * rank + column] = total
                    run += 1
                    end = ends[run]
                    total = zero
                term = zero + values[entry]
                for gather in range(gathers):
                    term *= rows[index[entry * gathers + gather] * rank + column]
                total += term
            rows[targets[run] * rank + column] = total

    return _launcher(sum_runs)


@functools.cache
def descend_rows() -> Callable[..., None]:
    """Coordinate descent clipped at zero, a thread to a row. ``step`` is 0 if the rows share a Gram matrix.

    Rows are stored by column, so that neighbouring threads read neighbouring entries.
    """

    def descend_rows(
        count: int, grams: Any, step: int, rhs: Any, rows: Any, rank: int, relax: float, rounds: int
    ) -> None:
        for row in range(jit.grid(1), count, jit.gridsize(1)):
            for _ in range(rounds):
                for r in range(rank):
                    at = row * step + r * rank
                    slope = rhs[r * count + row]
                    for s in range(rank):
                        slope -= grams[at + s] * rows[s * count + row]
                    value = rows[r * count + row]
                    if grams[at + r] > 0:
                        value += relax * slope / grams[at + r]
                    rows[r * count + row] = max(value, 0)

    return _launcher(descend_rows)


def hals_rounds(gram: Any, rhs: Any, current: Any, relax: float, rounds: int) -> Any:
    count, rank = rhs.shape
    rhs, rows = (matrix.T.astype(np.float64, order="C").ravel() for matrix in (rhs, current))
    descend_rows()(count, gram.ravel(), (gram.ndim - 2) * rank * rank, rhs, rows, rank, np.float64(relax), rounds)
    return rows.reshape(rank, count).T.astype(current.dtype, order="C")
