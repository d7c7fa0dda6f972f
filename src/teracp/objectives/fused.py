"""The least-squares update of rows that share one Gram matrix, with their sums, in one compiled pass.

It does what ``LeastSquares`` and ``Point.solve`` do in a dozen NumPy calls, a batch of rows at a time in the
first level of cache. The arithmetic is in float64, on rows that are padded with zeros to whole ``WIDTH``s.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numba import int64 as signed
from numba import uint64 as unsigned

from ..engines.dense.kernels import REGISTER, ROWS, tile
from ..machine.lanes import flushed, lane_sum, load_some, store_some
from ..machine.simd import kernel, load, prefetch, splat, store
from .update import BENIGN, MANY_ROWS, LeastSquares

LANES = REGISTER // 8
WIDTH = 2 * LANES
BATCH = 4 * ROWS
#: Rows that a component does not reach shrink with every sweep, down to subnormal numbers, which are slow.
#: An entry that adds less than this to the model becomes zero. The largest of the data is above 1e-39.
VANISHED = 1e-100


def mover(
    rule: LeastSquares, gram: np.ndarray, relax: float, following: bool
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """``(rhs, rows) -> sums``, which moves the rows in place. Each row of either must be contiguous.

    The sums are the new rows' Gram matrix, flat, and then ``a @ gram @ a - 2 rhs @ a`` over all the rows: its
    change if ``following``, and otherwise its new value.
    """
    rank, relax = len(gram), float(relax)
    matrices = np.zeros((4, rank * -(-rank // WIDTH) * WIDTH))
    benign = _invert(gram, rule.shift(rank), relax, matrices) <= BENIGN[rule.dtype.itemsize]

    def move(rhs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        sums = np.empty(rank * rank + 1)
        compiled = _move_of(rhs.dtype, rows.dtype)
        compiled(rhs, rows, matrices, relax, benign and len(rows) >= MANY_ROWS, following, sums)
        return sums

    return move


@functools.cache
def _move_of(rhs: np.dtype, rows: np.dtype) -> Callable[..., None]:
    """Compiled once for rows with and without padding, which Numba would take for different types."""
    strided = [numba.from_dtype(dtype)[:, :] for dtype in (rhs, rows)]
    double, flag = numba.float64, numba.boolean
    return cast(Any, _move).compile((*strided, double[:, ::1], double, flag, flag, double[::1]))


@kernel
def _add_product(
    a: np.ndarray, a_row: int, a_step: int, b: np.ndarray, c: np.ndarray, rows: int, depth: int, side: int, lower: bool
) -> None:
    """``c += a @ b``, or if ``lower``, at least up to its diagonal. The rows of b and c are ``side`` long."""
    for row in range(0, rows, ROWS):
        for column in range(0, min(row + ROWS, side) if lower else side, WIDTH):
            strides, sizes = (a_row, a_step, side, side), (rows - row, WIDTH, depth, 1)
            tile(a, row * a_row, b, column, c, row * side + column, strides, sizes, WIDTH, 2, ROWS)


@kernel
def _invert(gram: np.ndarray, shift: float, relax: float, matrices: np.ndarray) -> float:
    """Give the first two ``matrices`` ``-gram``, and ``relax`` times its shifted inverse. Returns its rough condition.

    With gram = L D L', the other two hold D L' and the inverse of L. Then the third begins with each column's
    least entry that has not vanished.
    """
    rank = len(gram)
    side = matrices.shape[1] // rank
    one, whole = signed(1), np.bool_(False)  # as plain literals, they would have ``_add_product`` compiled again
    negated, inverse, upper, undone = matrices[0], matrices[1], matrices[2], matrices[3]
    multipliers, condition = inverse, 0.0  # its first row is free until the end
    for r in range(rank):
        for s in range(rank):
            negated[unsigned(r * side + s)], upper[unsigned(r * side + s)] = -gram[r, s], gram[r, s]
        upper[r * side + r], undone[r * side + r] = gram[r, r] * (1 + shift), 1.0
        for k in range(r):
            multipliers[unsigned(k)] = upper[unsigned(k * side + r)] / upper[unsigned(k * side + k)]
        for column in range(r // WIDTH * WIDTH, side, WIDTH):
            total = load(upper, r * side + column, WIDTH)
            for k in range(r):
                total -= splat(upper, multipliers[unsigned(k)], WIDTH) * load(upper, k * side + column, WIDTH)
            store(upper, r * side + column, total)
        for column in range(0, r, WIDTH):
            total = load(undone, r * side + column, WIDTH)
            for k in range(column, r):
                total -= splat(upper, multipliers[unsigned(k)], WIDTH) * load(undone, k * side + column, WIDTH)
            store(undone, r * side + column, total)
        upper[r * side + r] = max(upper[r * side + r], shift * gram[r, r])  # rounding must not undo the shift
        if gram[r, r] == 0:  # a dead component
            upper[r * side + r], condition = 1.0, np.inf
    for r in range(rank):
        multipliers[r], weight = 0.0, splat(upper, relax / upper[r * side + r], WIDTH)
        for at in range(r * side, (r + 1) * side, WIDTH):
            store(upper, at, load(undone, at, WIDTH) * weight)
    _add_product(upper, one, side, undone, inverse, rank, rank, side, whole)
    for r in range(rank):
        condition = max(condition, inverse[r * side + r] * gram[r, r] / relax)
        upper[r] = VANISHED / math.sqrt(gram[r, r]) if gram[r, r] > 0 else 0.0
    return condition


@kernel
def _move(
    rhs: np.ndarray,
    rows: np.ndarray,
    matrices: np.ndarray,
    relax: float,
    direct: bool,
    following: bool,
    sums: np.ndarray,
) -> None:
    """The new rows are ``old + (rhs - old @ gram) @ inverse`` or, ``direct``, the same with that multiplied out."""
    rank, negated, inverse, least = rows.shape[1], matrices[0], matrices[1], matrices[2]
    side, one, whole, lower = len(negated) // rank, signed(1), np.bool_(False), np.bool_(True)
    rhs_stride, stride, size = rhs.strides[0] // rhs.itemsize, rows.strides[0] // rows.itemsize, BATCH * side
    room = np.zeros(4 * size + rank * side + LANES)
    room = room[-signed(room.ctypes.data) // 8 % LANES :]  # on a cache line
    given, old, slope, new, gram = room, room[size:], room[2 * size :], room[3 * size :], room[4 * size :]
    kept, half, total = splat(room, 1 - relax if direct else 1.0, LANES), splat(room, 0.5, LANES), splat(room, 0, LANES)
    for first in range(0, len(rows), BATCH):
        count = min(BATCH, len(rows) - first)
        for column in range(0, rank, LANES):
            for row in range(count):
                at = row * side + column
                right = load_some(rhs, (first + row) * rhs_stride + column, rank - column, LANES)
                current = load_some(rows, (first + row) * stride + column, rank - column, LANES)
                store(given, at, right)
                store(slope, at, right)
                store(old, at, current)
                store(new, at, current * kept)
        for row in range(first + BATCH, first + 2 * BATCH):  # a long factor comes from memory
            for column in range(0, rank, LANES):
                prefetch(rows, row * stride + column, 1)
        if not direct:
            _add_product(old, side, one, negated, slope, count, rank, side, whole)
        _add_product(slope, side, one, inverse, new, count, rank, side, whole)
        for column in range(0, rank, LANES):
            for row in range(count):
                at = row * side + column
                moved = flushed(load(new, at, LANES), load(least, column, LANES))
                moved = store_some(rows, (first + row) * stride + column, rank - column, moved)
                store(new, at, moved)
                if following:  # the change is the move times the slope at its middle
                    store(slope, at, (moved + load(old, at, LANES)) * half)
                else:
                    total += moved * load(given, at, LANES)
        if following:
            _add_product(slope, side, one, negated, given, count, rank, side, whole)
            for at in range(0, count * side, LANES):
                total += (load(new, at, LANES) - load(old, at, LANES)) * load(given, at, LANES)
        _add_product(new, one, side, new, gram, rank, count, side, lower)
    square = 0.0
    for r in range(rank):
        for s in range(r + 1):
            entry = gram[unsigned(r * side + s)]
            sums[unsigned(r * rank + s)] = sums[unsigned(s * rank + r)] = entry
            square -= entry * negated[unsigned(r * side + s)] * (2 - (r == s))
    sums[rank * rank] = (0.0 if following else square) - 2 * lane_sum(total)
