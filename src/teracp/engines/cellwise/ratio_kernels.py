"""The inner loops of multiplicative updates. As in the sparse engines, all rows lie in one arena."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import int64 as signed
from numba import uint64 as unsigned
from numba.core import cgutils
from numba.extending import intrinsic

from ...machine.simd import I32, kernel, load, prefetch, splat, store


@intrinsic
def lane_sum(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = functools.reduce(builder.fadd, cgutils.unpack_tuple(builder, args[0]))
        while (half := total.type.count // 2) >= 1:
            masks = (ir.VectorType(I32, half)(list(range(first, first + half))) for first in (0, half))
            total = builder.fadd(*[builder.shuffle_vector(total, total, mask) for mask in masks])
        return builder.extract_element(total, I32(0))

    return vector.dtype(vector), emit


@functools.cache
def gather_pulls(pull: Callable[..., Any], width: int, tiled: bool, gathers: int, ahead: int) -> Callable[..., None]:
    """``out[i] = sum over the entries e of row i: pull(values[e], m) * z``, for entries ``begin`` to ``end``.

    Here z is the product over k of ``arena[bases[k] + index[e, k]]``, and m is its dot product with ``arena[own + i]``.
    The first row, which may have begun in another call, goes to ``head``. Each m is kept in ``entries``, if given.
    """
    pulled = numba.njit(inline="always", error_model="numpy")(pull)

    @kernel
    def sum_rows(
        first: int,
        last: int,
        begin: int,
        end: int,
        starts: np.ndarray,
        index: np.ndarray,
        values: np.ndarray,
        bases: np.ndarray,
        own: int,
        arena: np.ndarray,
        tiny: float,
        head: np.ndarray,
        out: np.ndarray,
        entries: np.ndarray,
    ) -> None:
        stride = arena.shape[1] if tiled else width
        products, keep = np.empty(stride, arena.dtype), len(entries) > 0
        for row in range(first, last):
            low, high = max(starts[unsigned(row)], begin), min(starts[unsigned(row + 1)], end)
            current, total = load(arena, (own + row) * stride, width), splat(arena, 0, width)
            target, at = (head, 0) if row == first else (out, row * stride)
            if tiled:
                for tile in range(0, stride, width):
                    store(target, at + tile, total)
            for entry in range(low, high):
                coming, dot = min(entry + ahead, end - 1), splat(arena, 0, width)
                for tile in range(0, stride, width):
                    product = splat(arena, 1, width)
                    for k in range(gathers):
                        base = bases[unsigned(k)] * stride + tile
                        if ahead:
                            prefetch(arena, base + signed(index[unsigned(coming * gathers + k)]) * stride, width)
                        product *= load(arena, base + signed(index[unsigned(entry * gathers + k)]) * stride, width)
                    if tiled:
                        store(products, tile, product)
                        dot += product * load(arena, (own + row) * stride + tile, width)
                    else:
                        dot = product * current
                m = lane_sum(dot) + tiny
                if keep:
                    entries[unsigned(entry - begin)] = m
                share = splat(arena, pulled(values[unsigned(entry)], m), width)
                if tiled:
                    for tile in range(0, stride, width):
                        store(target, at + tile, load(target, at + tile, width) + share * load(products, tile, width))
                else:
                    total += share * product
            if not tiled:
                store(target, at, total)

    return sum_rows


@functools.cache
def step_rows(stride: int) -> Callable[..., None]:
    """``earlier = (current * pulls + prior) * gains``, times about ``(current / earlier) ** momentum``.

    No entry goes below ``prior * gains``, the least that a fixed point has. The new columns are added to ``sums``.
    """

    @kernel
    def step(
        current: np.ndarray,
        earlier: np.ndarray,
        pulls: np.ndarray,
        gains: np.ndarray,
        prior: float,
        momentum: float,
        tiny: float,
        sums: np.ndarray,
    ) -> None:
        for row in range(len(current)):
            for r in range(stride):
                now, before = current[row, r] + tiny, earlier[row, r] + tiny
                carried = before + momentum * (now - before) if now > before else now
                held = before if now > before else now + momentum * (before - now)
                plain = current[row, r] * pulls[row, r] + prior
                earlier[row, r] = max(plain * (carried / held), prior) * gains[r]
            for r in range(stride):
                sums[r] += earlier[row, r]

    return step


@kernel
def row_starts(coords: np.ndarray, mode: int, starts: np.ndarray) -> None:
    for entry in range(len(coords)):
        starts[unsigned(coords[entry, mode] + 1)] += 1
    for row in range(1, len(starts)):
        starts[row] += starts[row - 1]


@functools.cache
def sort_by_row(order: int) -> Callable[..., None]:
    """A counting sort that copies each entry's value, and its indices in the other modes."""

    @kernel
    def sort(
        coords: np.ndarray, values: np.ndarray, mode: int, cursors: np.ndarray, index: np.ndarray, copies: np.ndarray
    ) -> None:
        for entry in range(len(coords)):
            row = unsigned(coords[entry, mode])
            place = cursors[row]
            cursors[row] = place + 1
            copies[unsigned(place)] = values[entry]
            for k in range(order - 1):
                index[unsigned(place * (order - 1) + k)] = coords[entry, unsigned(k + (k >= mode))]

    return sort
