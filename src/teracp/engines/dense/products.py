"""The few operations that read a whole dense tensor. None of them copies it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...machine.arrays import beside, host, namespace, on_card, scratch
from ...machine.threads import SERIAL, Threads, shares, spans

COMPILED_ENTRIES = 1 << 24  # below this, loading the kernels takes longer than they save
COMPILED_RESIDUAL = 1 << 25  # entries times the rank
COMPILED_RANK = 48  # above this, BLAS is as good
LEAST_FIBERS = 64  # in one product of ``covariance``
PARALLEL_WORK = 1 << 21  # multiplications that are worth a thread


def piece(array: np.ndarray) -> int:
    """The entries that are converted or copied at a time."""
    return scratch(array) // 4


def around(array: np.ndarray, first: int, last: int) -> np.ndarray:
    """A three-way view: the axes before ``first``, those up to ``last``, and the rest."""
    return array.reshape(math.prod(array.shape[:first]), math.prod(array.shape[first : last + 1]), -1)


def boxes_of(outer: int, inner: int, positions: int) -> list[tuple[slice, slice]]:
    """Cut an outer x inner grid into boxes of about ``positions``."""
    if positions >= inner:
        return [(rows, slice(0, inner)) for rows in spans(outer, positions // inner)]
    return [(rows, part) for rows in spans(outer, 1) for part in shares(inner, -(-inner // positions))]


@dataclass(frozen=True)
class Products:
    """How the operations are run: on which threads, and by our kernels or by BLAS."""

    threads: Threads = SERIAL
    compiled: bool = False

    @classmethod
    def for_array(cls, x: np.ndarray, threads: Threads) -> Products:
        return cls() if on_card(x) else cls(threads, x.size >= COMPILED_ENTRIES)

    def for_residuals(self, x: np.ndarray, rank: int) -> Products:
        """The kernels take a residual and its products three times as fast, so they pay sooner."""
        return self if on_card(x) else Products(self.threads, self.compiled or x.size * rank >= COMPILED_RESIDUAL)

    def ways(self, work: int) -> int:
        return max(1, min(work // PARALLEL_WORK, self.threads.count))

    def contract(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        """``out[r, i, j] = sum_k w[k, r] x[i, k, j]``, in the precision of ``w``."""
        (outer, length, inner), rank = x.shape, w.shape[1]
        if x.dtype == w.dtype and (max(x.shape) < 2**31 if on_card(x) else x.size <= piece(x) and 1 in (outer, inner)):
            return _at_once(x, w)  # cuBLAS shares the work out by itself, and a small tensor needs no sharing
        if on_card(x):
            whole = namespace(x).empty((rank, outer, inner), w.dtype)
            for rows, columns in boxes_of(outer, inner, max(piece(x) // 4 // length, 1)):
                whole[:, rows, columns] = _at_once(x[rows, :, columns].astype(w.dtype), w)
            return whole
        compiled = self.compiled and rank <= COMPILED_RANK and x.dtype == w.dtype and (inner == 1 or inner >= 8)
        multiply = _by_kernel(x, w) if compiled else _by_blas(x, w)
        ways, least = self.ways(x.size * max(rank, 4)), 64 if inner == 1 else 512
        if outer * inner < least * ways and length > 16 * ways > 16:  # a small result: share out the sum

            def partial(part: slice) -> np.ndarray:
                out = np.empty((rank, outer, inner), w.dtype)
                multiply(slice(0, outer), part, slice(0, inner), out)
                return out

            return np.sum(self.threads.map(partial, shares(length, ways)), axis=0)
        out = np.empty((rank, outer, inner), w.dtype)
        count = ways * min(4, max(1, x.size // (ways * 4 * piece(x)))) if ways > 1 else 1
        positions = -(-outer * inner // count) if x.dtype == w.dtype else piece(x) // length
        boxes = boxes_of(outer, inner, max(positions, least))
        self.threads.map(lambda box: multiply(box[0], slice(0, length), box[1], out), boxes)
        return out

    def covariance(self, x: np.ndarray, basis: np.ndarray, unit: float) -> np.ndarray:
        """``U @ U.T @ basis``, where U is ``unit`` times the unfolding of the middle axis."""
        outer, length, inner = x.shape
        weighted = beside((basis.T * unit).astype(x.dtype), x)

        def share(boxes: list[tuple[slice, slice]]) -> np.ndarray:
            total = namespace(x).zeros(weighted.shape)
            for rows, columns in boxes:
                fibers = x[rows, :, columns].transpose(1, 0, 2).reshape(length, -1)
                total += (weighted @ fibers * unit) @ fibers.T
            return host(total)

        boxes = boxes_of(outer, inner, max(piece(x) // length, LEAST_FIBERS))
        ways = self.ways(x.size * len(weighted))
        return np.sum(self.threads.map(share, [boxes[part] for part in shares(len(boxes), ways)]), axis=0).T

    def square_sum(self, x: np.ndarray) -> float:
        """Infinite or NaN if an entry is, or if the squares overflow."""
        flat = x.reshape(-1)
        if on_card(x):
            return float(sum(_squares(flat[part]) for part in spans(x.size, piece(x))))

        def share(part: np.ndarray) -> float:
            rows, rest = np.split(part, [len(part) // 1024 * 1024])
            rows = rows.reshape(-1, 1024)  # short sums stay accurate in float32
            with np.errstate(all="ignore"):
                return float(_squares(rows) + np.square(rest).sum(dtype=np.float64))

        return sum(self.threads.map(share, [flat[part] for part in shares(x.size, self.ways(4 * x.size))]))

    def subtract(
        self, x: np.ndarray, left: np.ndarray, right: np.ndarray, unit: float, gaps: bool, out: np.ndarray | None
    ) -> float:
        """The squared norm of ``x * unit - left @ right``, on one thread. ``out`` gets the difference.

        With ``gaps``, that is zero where x is NaN.
        """
        return (_subtract_by_kernel if self.compiled else _subtract_by_blas)(x, left, right, unit, gaps, out)

    def tally(self, x: np.ndarray, by_row: np.ndarray, by_column: np.ndarray) -> None:
        """For a matrix with NaN: count each row's numbers, and add up each column's count, sum and sum of squares."""
        if self.compiled:
            from . import kernels

            return kernels.tally(_frozen(x), by_row, by_column)
        known = (x == x).astype(x.dtype)
        values = without_nan(x.astype(np.float64))
        by_row[...] = known.sum(axis=1, dtype=np.float64)
        by_column[0] += known.sum(axis=0, dtype=np.float64)
        by_column[1] += values.sum(axis=0)
        by_column[2] += np.square(values, out=values).sum(axis=0)


def without_nan(x: np.ndarray) -> np.ndarray:
    """Zeros in the place of NaN, in ``x`` itself. Unlike a mask, this takes no branch for each entry."""
    zeros = namespace(x).zeros(x.shape[-1], x.dtype)
    positive = np.fmax(x, zeros)
    np.fmin(x, zeros, out=x)
    x += positive
    return x


def _at_once(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    """``Products.contract`` as one call. CuPy would copy a stack of transposed matrices, so none is formed."""
    outer, _, inner = x.shape
    if 1 in (outer, inner):
        return (w.T @ (x[0] if outer == 1 else x[:, :, 0].T)).reshape(-1, outer, inner)
    return (w.T @ x).transpose(1, 0, 2).copy()


def _squares(rows: np.ndarray) -> Any:
    """The sum of the squares of a contiguous array, in float64."""
    if on_card(rows):
        from cupy.cublas import dot  # CuPy's own vdot writes the products out first

        return dot(rows.ravel(), rows.ravel()).astype(np.float64)
    return np.vecdot(rows, rows).sum(dtype=np.float64)


def _subtract_by_kernel(
    x: np.ndarray, left: np.ndarray, right: np.ndarray, unit: float, gaps: bool, out: np.ndarray | None
) -> float:
    from . import kernels

    subtract = kernels.subtract(kernels.tile_width(x.dtype), out is not None, gaps)
    target = np.empty(0, x.dtype) if out is None else out.ravel()
    return subtract(_frozen(x), left.ravel(), right.ravel(), target, len(right), unit)


def _subtract_by_blas(
    x: np.ndarray, left: np.ndarray, right: np.ndarray, unit: float, gaps: bool, out: np.ndarray | None
) -> float:
    total = 0.0
    for columns in spans(x.shape[1], piece(x) // 32):
        for rows in spans(len(x), piece(x) // 2 // (columns.stop - columns.start)):
            model = left[rows] @ right[:, columns]
            difference = model if out is None or len(right.T) > model.shape[1] else out[rows]
            np.subtract(x[rows, columns] if unit == 1 else x[rows, columns] * unit, model, out=difference)
            squares = _squares(difference)
            if gaps and (on_card(x) or np.isnan(squares)):
                squares = _squares(without_nan(difference))
            if out is not None and difference is model:
                out[rows, columns] = difference
            total += squares
    return float(total)


Multiply = Callable[[slice, slice, slice, np.ndarray], None]


def _frozen(x: np.ndarray) -> np.ndarray:
    """A flat read-only view, so that one compiled kernel serves writable and read-only input."""
    flat = x.reshape(-1).view()
    flat.flags.writeable = False
    return flat


def _by_kernel(x: np.ndarray, w: np.ndarray) -> Multiply:
    from . import kernels

    rank, data, weights = w.shape[1], _frozen(x), _frozen(np.ascontiguousarray(w))
    run = (
        kernels.along(kernels.tile_width(x.dtype, rank))
        if x.shape[2] == 1
        else kernels.across(kernels.tile_width(x.dtype))
    )

    def multiply(i: slice, k: slice, j: slice, out: np.ndarray) -> None:
        run(data, weights, out.reshape(-1), x.shape, (i.start, i.stop, k.start, k.stop, j.start, j.stop), rank)

    return multiply


def _by_blas(x: np.ndarray, w: np.ndarray) -> Multiply:
    def multiply(i: slice, k: slice, j: slice, out: np.ndarray) -> None:
        box, weights, target = x[i, k, j], w[k].T, out[:, i, j].transpose(1, 0, 2)
        if x.shape[2] == 1:
            box, target = box.T, target.T
        step = box.shape[1] if x.dtype == w.dtype else max(2 * piece(x) * box.shape[1] // box.size, 16)
        first, *rest = spans(box.shape[1], step)
        np.matmul(weights[:, first], box[:, first].astype(w.dtype, copy=False), out=target)
        for part in rest:
            target += weights[:, part] @ box[:, part].astype(w.dtype)

    return multiply
