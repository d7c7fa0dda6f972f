"""Narrow matrix products that read a large tensor once, in place.

BLAS copies both operands into panels first, which costs as much as the arithmetic when one of
them has a few columns. These kernels keep a tile of the result in registers and copy nothing.
All arrays are flat.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...machine.simd import (
    I32,
    emit_mask,
    emit_masked,
    emit_pointer,
    emit_prefetch,
    emit_splat,
    kernel,
    load,
    positive_part,
    prefetch,
    register_bytes,
    splat,
    store,
)

REGISTER = register_bytes()
ROWS = 8 if REGISTER == 64 else 6  # of a tile: with two vectors in each, they fill most registers


@intrinsic(prefer_literal=True)
def tile(
    _: Any,
    a: Any,
    a_at: Any,
    b: Any,
    b_at: Any,
    c: Any,
    c_at: Any,
    strides: Any,
    sizes: Any,
    width: Any,
    stream_a: Any,
    height: Any,
) -> Any:
    """``C[:m, :n] (+)= A[:m, :depth] @ B[:depth, :n]``, for m <= height <= ROWS and n <= width.

    ``strides`` is (A's rows, A's columns, B's rows, C's rows), and ``sizes`` is (m, n, depth, add).
    The tile after this one is prefetched: that of A if ``stream_a`` is 1, that of B if it is 0.
    """
    lanes, size = width.literal_value, a.dtype.bitwidth // 8

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        a0, b0, c0 = (emit_pointer(context, builder, signature, args, at) for at in (0, 2, 4))
        a_row, a_step, b_step, c_row = cgutils.unpack_tuple(builder, args[6])
        m, n, depth, add = cgutils.unpack_tuple(builder, args[7])
        number, kind = m.type, ir.VectorType(context.get_value_type(a.dtype), lanes)
        mask = emit_mask(builder, n, lanes)

        def at(pointer: Any, count: Any, stride: Any) -> Any:
            return builder.gep(pointer, [builder.mul(count, stride)])

        def multiply(whole: bool) -> None:
            def read(pointer: Any) -> Any:
                pointer = builder.bitcast(pointer, kind.as_pointer())
                if whole:
                    return builder.load(pointer, align=size)
                return emit_masked(builder, "load", kind, kind, pointer, I32(size), mask, kind(None))

            def write(vector: Any, pointer: Any) -> None:
                pointer = builder.bitcast(pointer, kind.as_pointer())
                if whole:
                    builder.store(vector, pointer, align=size)
                else:
                    emit_masked(builder, "store", kind, ir.VoidType(), vector, pointer, I32(size), mask)

            # Rows past m repeat row 0, so they compute and store the same values again.
            places = map(number, range(height.literal_value))
            rows = [builder.select(builder.icmp_signed("<", i, m), i, number(0)) for i in places]
            sums = [cgutils.alloca_once_value(builder, kind(None)) for _ in rows]
            with builder.if_then(builder.icmp_signed("!=", add, number(0))):
                for row, total in zip(rows, sums):
                    builder.store(read(at(c0, row, c_row)), total)
            with cgutils.for_range(builder, depth) as loop:
                k = loop.index
                if stream_a.literal_value == 1:
                    ahead = at(a0, builder.add(builder.and_(k, number(7)), number(ROWS)), a_row)
                    emit_prefetch(builder, builder.gep(ahead, [builder.and_(k, number(-8))]), 1)
                elif stream_a.literal_value == 0:
                    emit_prefetch(builder, builder.gep(at(b0, k, b_step), [number(3 * lanes)]), lanes * size)
                vector = read(at(b0, k, b_step))
                for row, total in zip(rows, sums):
                    scalar = emit_splat(builder, builder.load(at(at(a0, k, a_step), row, a_row)), lanes)
                    term = builder.fmul(scalar, vector, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
            for row, total in zip(rows, sums):
                write(builder.load(total), at(c0, row, c_row))

        with builder.if_else(builder.icmp_signed(">=", n, number(lanes))) as (full, edge):
            with full:
                multiply(True)
            with edge:
                multiply(False)

    four = types.UniTuple(types.intp, 4)
    return types.void(a, a_at, b, b_at, c, c_at, four, four, width, stream_a, height), emit


def tile_width(dtype: np.dtype, columns: int | None = None) -> int:
    """Two registers, or one where that wastes fewer of ``columns``."""
    one = REGISTER // dtype.itemsize
    return one if columns and -(-columns // one) % 2 else 2 * one


@functools.cache
def across(width: int) -> Callable[..., None]:
    """``out[r, i, j] = sum_k w[k, r] x[i, k, j]`` on a piece (i, k, j) of a tensor of ``shape``."""

    @kernel
    def contract_across(x: np.ndarray, w: np.ndarray, out: np.ndarray, shape: Any, piece: Any, rank: int) -> None:
        (outer, length, inner), (i0, i1, k0, k1, j0, j1) = shape, piece
        strides = (1, rank, inner, outer * inner)
        for i in range(i0, i1):
            for band in range(j0, j1, 1024):
                for k in range(k0, k1, 16):
                    for j in range(band, min(band + 1024, j1), width):
                        for r in range(0, rank, ROWS):
                            sizes = (rank - r, min(j1 - j, width), min(16, k1 - k), k - k0)
                            source, target = (i * length + k) * inner + j, (r * outer + i) * inner + j
                            tile(w, k * rank + r, x, source, out, target, strides, sizes, width, 0, ROWS)

    return contract_across


@functools.cache
def along(width: int) -> Callable[..., None]:
    """The same where j has length 1, so that the rank goes across the lanes."""

    @kernel
    def contract_along(x: np.ndarray, w: np.ndarray, out: np.ndarray, shape: Any, piece: Any, rank: int) -> None:
        (outer, length, _), (i0, i1, k0, k1, _, _) = shape, piece
        strides, height = (length, 1, rank, rank), 16 * ROWS
        sums = np.empty(height * rank, x.dtype)
        for band in range(i0, i1, height):
            rows = min(height, i1 - band)
            for k in range(k0, k1, 1024):
                for i in range(0, rows, ROWS):
                    for r in range(0, rank, width):
                        sizes = (rows - i, rank - r, min(1024, k1 - k), k - k0)
                        tile(
                            x,
                            (band + i) * length + k,
                            w,
                            k * rank + r,
                            sums,
                            i * rank + r,
                            strides,
                            sizes,
                            width,
                            1,
                            ROWS,
                        )
            for r in range(rank):
                for i in range(rows):
                    out[np.uint64(r * outer + band + i)] = sums[np.uint64(i * rank + r)]

    return contract_along


@functools.cache
def subtract(width: int, keep: bool, gaps: bool) -> Callable[..., float]:
    """The squared norm of ``x * unit - left @ right``. With ``keep``, the difference goes to ``out``.

    With ``gaps``, it is zero where x is NaN.
    """

    @kernel
    def subtract_model(
        x: np.ndarray, left: np.ndarray, right: np.ndarray, out: np.ndarray, rank: int, unit: float
    ) -> float:
        rows, columns = len(left) // rank, len(right) // rank
        model, lanes = np.empty(ROWS * width, x.dtype), np.empty(width, x.dtype)
        strides, units, total = (rank, 1, columns, width), splat(x, unit, width), 0.0
        for i in range(0, rows, ROWS):
            used = min(ROWS, rows - i)
            for band in range(0, columns, 64 * width):  # a short sum stays accurate in float32
                squares = splat(x, 0, width)
                for j in range(band, min(band + 64 * width, columns), width):
                    tile(
                        left,
                        i * rank,
                        right,
                        j,
                        model,
                        0,
                        strides,
                        (used, min(columns - j, width), rank, 0),
                        width,
                        2,
                        ROWS,
                    )
                    for row in range(used):
                        at = (i + row) * columns + j
                        prefetch(x, at + ROWS * columns, width)
                        if j + width <= columns:
                            difference = load(x, at, width) * units - load(model, row * width, width)
                            if gaps:  # NaN has no positive part
                                difference = positive_part(difference) - positive_part(splat(x, 0, width) - difference)
                            squares += difference * difference
                            if keep:
                                store(out, at, difference)
                            continue
                        for lane in range(columns - j):
                            single = x[at + lane] * unit - model[row * width + lane]
                            if gaps and single != single:
                                single = 0.0
                            total += single * single
                            if keep:
                                out[at + lane] = single
                store(lanes, 0, squares)
                for lane in range(width):
                    total += lanes[lane]
        return total

    return subtract_model


@kernel
def tally(x: np.ndarray, by_row: np.ndarray, by_column: np.ndarray) -> None:
    """For a matrix with NaN: count each row's numbers, and add up each column's count, sum and sum of squares."""
    counts, sums, squares = by_column[0], by_column[1], by_column[2]
    for i in range(len(by_row)):
        row, count = x[i * len(counts) :], 0
        for j in range(len(counts)):
            known = row[j] == row[j]
            value = np.float64(row[j]) if known else 0.0
            count += known
            counts[j] += known
            sums[j] += value
            squares[j] += value * value
        by_row[i] = count
