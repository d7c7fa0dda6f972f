"""The inner loops of multiplicative updates. As in the sparse engines, all rows lie in one arena."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import int64 as signed
from numba import uint64 as unsigned

from ...machine.lanes import divide, exponent, lane_sum, larger, mantissa, smaller
from ...machine.simd import kernel, load, prefetch, splat, store

RUN = 32  # rows that are summed in the working precision, before their total joins one in float64
#: Momentum may carry an entry this many times as far as the plain step does, and by at most this factor. Unbounded,
#: it spoilt a third of the sweeps on ICEWS14 and fb15k237. With a reach of 8 to 20 and a cap of 2 to 4, it spoils none.
REACH, CAP = 12.0, 2.5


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
        bases: tuple[int, ...],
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
                        base = bases[k] * stride + tile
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
def step_rows(width: int) -> Callable[..., None]:
    """``earlier = (current * pulls + prior) * gains``, times about ``(current / earlier) ** momentum``.

    Momentum acts only where it agrees with the plain step, and not on the ``growths`` of whole columns, whose
    scale would drift from mode to mode. No entry goes below ``prior * gains``, the least that a fixed point has.
    The new columns' sums are added to ``sums``, and those of their binary logarithms to ``logs``.
    """

    @kernel
    def step(
        current: np.ndarray,
        earlier: np.ndarray,
        pulls: np.ndarray,
        gains: np.ndarray,
        growths: np.ndarray,
        prior: float,
        momentum: float,
        tiny: float,
        sums: np.ndarray,
        logs: np.ndarray,
    ) -> None:
        rows, stride = current.shape
        least, carry, small = splat(gains, prior, width), splat(gains, momentum, width), splat(gains, tiny, width)
        one, reach, cap = splat(gains, 1, width), splat(gains, REACH, width), splat(gains, CAP, width)
        partial, products = np.empty((2, width), gains.dtype), np.ones(stride, gains.dtype)
        for first in range(0, rows, RUN):
            for tile in range(0, stride, width):
                gain, product = load(gains, tile, width), load(products, tile, width)
                growth = load(growths, tile, width)
                total = powers = splat(gains, 0, width)
                for row in range(first, min(first + RUN, rows)):
                    at = row * stride + tile
                    now, before = load(current, at, width) + small, load(earlier, at, width) * growth + small
                    low = smaller(now, before)
                    ratio = divide(low + carry * (now - low), low + carry * (before - low))
                    plain = (now * load(pulls, at, width) + least) * gain
                    low = smaller(plain, now)
                    most = smaller(one + reach * divide(plain - low, low + small), cap)
                    fewest = divide(one, smaller(one + reach * divide(now - low, low + small), cap))
                    new = larger(plain * larger(smaller(ratio, most), fewest), least * gain + small)
                    store(earlier, at, new)
                    total += new
                    powers += exponent(product * new)
                    product = mantissa(product * new)
                store(products, tile, product)
                store(partial, 0, total)
                store(partial, width, powers)
                for lane in range(width):
                    sums[tile + lane] += partial[0, lane]
                    logs[tile + lane] += partial[1, lane]
        for column in range(stride):
            logs[column] += np.log2(products[column])

    return step


@kernel
def thin(values: np.ndarray, unit: float, places: np.ndarray, kept: np.ndarray) -> int:
    """Systematic sampling: an entry is kept with ``unit`` for each multiple of it that the running total passes."""
    total, count = unit / 2, 0
    for entry in range(len(values)):
        total += values[entry]
        if total >= unit and count < len(places):
            places[count], kept[count] = entry, np.floor(total / unit) * unit
            total -= kept[count]
            count += 1
    return count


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
