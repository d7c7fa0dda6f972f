"""A block's error and gradient in one reading, for low ranks, where separate products would wait for memory.

The block is a matrix whose rows are its fibers along the last axis, and the model is ``left @ right``.
Four rows of the residual are made at a time, and multiplied by both while they are in the first cache.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ...core.algebra import Factors, khatri_rao
from ...machine.memory import aligned_zeros
from ...machine.simd import kernel, load, register_bytes, splat, store
from ..dense.residual import by_axis

ROWS = 4  # the kernel spells them out
STRETCH = 1024  # columns at a time
PITCH = STRETCH + 80  # between rows of the residual. At a power of two they would compete for the same lines of cache


@functools.cache
def _slope_kernel(itemsize: int) -> tuple[Callable[..., float], int]:
    lanes = register_bytes() // itemsize
    wide = 2 * lanes  # eight sums at once hide how long each takes

    @kernel
    def subtract(
        x: np.ndarray, row: int, first: int, count: int, left: np.ndarray, right: np.ndarray, out: np.ndarray
    ) -> None:
        """``out`` gets ``count`` columns of four rows of the residual, and zeros past the matrix's edges."""
        height, width = x.shape
        at0, at1 = row * width + first, min(row + 1, height - 1) * width + first
        at2, at3 = min(row + 2, height - 1) * width + first, min(row + 3, height - 1) * width + first
        whole = count - count % wide
        for k in range(0, whole, wide):
            d0, d1 = load(x, at0 + k, wide), load(x, at1 + k, wide)
            d2, d3 = load(x, at2 + k, wide), load(x, at3 + k, wide)
            for r in range(len(right)):
                column = load(right, r * right.shape[1] + first + k, wide)
                d0 -= splat(x, left[r, 0], wide) * column
                d1 -= splat(x, left[r, 1], wide) * column
                d2 -= splat(x, left[r, 2], wide) * column
                d3 -= splat(x, left[r, 3], wide) * column
            store(out, k, d0)
            store(out, PITCH + k, d1)
            store(out, 2 * PITCH + k, d2)
            store(out, 3 * PITCH + k, d3)
        for i in range(ROWS):
            if row + i >= height:
                out[i, :] = 0
            elif whole < count:
                rest = splat(x, 0, wide)
                for r in range(len(right)):
                    rest -= splat(x, left[r, i], wide) * load(right, r * right.shape[1] + first + whole, wide)
                store(out, i * PITCH + whole, rest)
                for k in range(whole, count):
                    out[i, k] += x[row + i, first + k]

    @kernel
    def slope(
        x: np.ndarray, left: np.ndarray, right: np.ndarray, of_left: np.ndarray, of_right: np.ndarray, d: np.ndarray
    ) -> float:
        """The squared error. ``d`` is room for a piece of the residual, and ``left`` is by group, component and row.

        The residual times ``right`` is added to ``of_left``, lane by lane, and times ``left`` to ``of_right``.
        """
        error2, sums, zero = 0.0, np.empty(lanes, x.dtype), splat(x, 0, lanes)
        for group in range(len(left)):
            own = left[group]
            for first in range(0, x.shape[1], STRETCH):
                count = min(STRETCH, x.shape[1] - first)
                subtract(x, ROWS * group, first, count, own, right, d)
                for r in range(len(right)):
                    l0, l1 = splat(x, own[r, 0], lanes), splat(x, own[r, 1], lanes)
                    l2, l3 = splat(x, own[r, 2], lanes), splat(x, own[r, 3], lanes)
                    s0 = s1 = s2 = s3 = zero
                    for k in range(0, count, lanes):
                        at = r * right.shape[1] + first + k
                        d0, d1 = load(d, k, lanes), load(d, PITCH + k, lanes)
                        d2, d3 = load(d, 2 * PITCH + k, lanes), load(d, 3 * PITCH + k, lanes)
                        column = load(right, at, lanes)
                        s0, s1, s2, s3 = s0 + d0 * column, s1 + d1 * column, s2 + d2 * column, s3 + d3 * column
                        store(of_right, at, load(of_right, at, lanes) + l0 * d0 + l1 * d1 + l2 * d2 + l3 * d3)
                    for i, total in enumerate((s0, s1, s2, s3)):
                        at = ((ROWS * group + i) * len(right) + r) * lanes
                        store(of_left, at, load(of_left, at, lanes) + total)
                s0 = s1 = s2 = s3 = zero
                for k in range(0, count, lanes):
                    d0, d1 = load(d, k, lanes), load(d, PITCH + k, lanes)
                    d2, d3 = load(d, 2 * PITCH + k, lanes), load(d, 3 * PITCH + k, lanes)
                    s0, s1, s2, s3 = s0 + d0 * d0, s1 + d1 * d1, s2 + d2 * d2, s3 + d3 * d3
                store(sums, 0, s0 + s1 + s2 + s3)
                for lane in range(lanes):
                    error2 += sums[lane]
        return error2

    return slope, lanes


def residual_products(x: np.ndarray, factors: Sequence[np.ndarray]) -> tuple[float, Factors]:
    """The squared norm and the MTTKRPs of a C-contiguous block less a model, by axis. It must have no gaps."""
    run, lanes = _slope_kernel(x.itemsize)
    *leading, last = factors
    width, rank = last.shape
    height = x.size // width
    left = np.zeros((height + -height % ROWS, rank), x.dtype)
    left[:height] = khatri_rao(leading)
    right, of_right = (aligned_zeros(rank, width + -width % (2 * lanes), x.dtype) for _ in range(2))
    right[:, :width] = last.T
    by_lane = aligned_zeros(len(left) * rank, lanes, x.dtype)
    groups = np.ascontiguousarray(left.reshape(-1, ROWS, rank).mT)
    error2 = run(x.reshape(height, width), groups, right, by_lane, of_right, aligned_zeros(ROWS, PITCH, x.dtype))
    of_left = (by_lane @ np.ones(lanes, x.dtype)).reshape(-1, rank)[:height]
    return error2, [*by_axis(of_left.T, leading), of_right[:, :width].T]
