"""The inner loops of a pass. Nonzeros come in their stored order, so rows are gathered, and sums are scattered.

As in the sparse engines, the factors lie in one arena, with mode n's first row at ``bases[n]``.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import int64 as signed
from numba import uint64 as unsigned

from ...machine.lanes import lane_sum
from ...machine.simd import kernel, load, prefetch, splat, store
from .plan import LANES

MOMENTS_AHEAD = 4  # entries to prefetch, where each adds to many lines


@functools.cache
def scatter_products(width: int, tiled: bool, order: int, ahead: int, in_order: bool) -> Callable[..., None]:
    """``out[coords[e, mode]] += values[e] * unit * the product of e's rows in the other modes``.

    If the target rows come ``in_order``, each is summed in registers.
    """

    @kernel
    def scatter(
        coords: np.ndarray,
        values: np.ndarray,
        unit: float,
        mode: int,
        bases: tuple[int, ...],
        arena: np.ndarray,
        out: np.ndarray,
    ) -> None:
        count, stride = len(values), arena.shape[1] if tiled else width
        for tile in range(0, stride if count else 0, width):
            total, row = splat(arena, 0, width), signed(coords[0, unsigned(mode)])
            for entry in range(count):
                here, coming = unsigned(entry), unsigned(min(entry + ahead, count - 1))
                term = splat(arena, values[here] * unit, width)
                for k in range(order - 1):
                    other = unsigned(k + (k >= mode))
                    base = bases[k] * stride + tile
                    prefetch(arena, base + signed(coords[coming, other]) * stride, width)
                    term *= load(arena, base + signed(coords[here, other]) * stride, width)
                target = signed(coords[here, unsigned(mode)])
                if in_order:
                    if target != row:
                        store(out, row * stride + tile, load(out, row * stride + tile, width) + total)
                        total, row = splat(arena, 0, width), target
                    total += term
                else:
                    prefetch(out, signed(coords[coming, unsigned(mode)]) * stride + tile, width)
                    store(out, target * stride + tile, load(out, target * stride + tile, width) + term)
            if in_order:
                store(out, row * stride + tile, load(out, row * stride + tile, width) + total)

    return scatter


@functools.cache
def scatter_moments(width: int, tiled: bool, order: int) -> Callable[..., None]:
    """For z, the product of an entry's rows in the other modes: add value * z, z, and z z' to its row of ``out``.

    Only the rows from ``first`` on that ``out`` has room for are summed. The last sum is of z's first ``rank``
    numbers, in rows of whole cache lines, of which only those that reach the diagonal are written.
    """
    lanes, ahead = LANES, MOMENTS_AHEAD

    @kernel
    def scatter(
        coords: np.ndarray,
        values: np.ndarray,
        unit: float,
        mode: int,
        bases: tuple[int, ...],
        arena: np.ndarray,
        out: np.ndarray,
        first: int,
        rank: int,
    ) -> None:
        stride, side = arena.shape[1] if tiled else width, -(-rank // lanes) * lanes
        chosen, count = np.empty(len(values) + 1, np.uint32), 0
        for entry in range(len(values)):
            chosen[count] = entry
            count += unsigned(coords[entry, unsigned(mode)] - first) < unsigned(len(out))
        product = np.empty(stride)
        for place in range(count):
            here, coming = chosen[place], chosen[min(place + ahead, count - 1)]
            at = (signed(coords[here, unsigned(mode)]) - first) * out.shape[1]
            later = (signed(coords[coming, unsigned(mode)]) - first) * out.shape[1]
            for tile in range(0, stride, width):
                term = splat(arena, 1, width)
                for k in range(order - 1):
                    other = unsigned(k + (k >= mode))
                    base = bases[k] * stride + tile
                    prefetch(arena, base + signed(coords[coming, other]) * stride, width)
                    term *= load(arena, base + signed(coords[here, other]) * stride, width)
                prefetch(out, later + tile, width)
                prefetch(out, later + stride + tile, width)
                store(product, tile, term)
                store(out, at + tile, load(out, at + tile, width) + term * splat(arena, values[here] * unit, width))
                store(out, at + stride + tile, load(out, at + stride + tile, width) + term)
            for part in range(0, rank, lanes):
                columns = load(product, part, lanes)
                for r in range(part, rank):
                    line = 2 * stride + r * side + part
                    prefetch(out, later + line, lanes)
                    added = columns * splat(arena, product[unsigned(r)], lanes)
                    store(out, at + line, load(out, at + line, lanes) + added)

    return scatter


@functools.cache
def model_entries(width: int, tiled: bool, order: int, ahead: int) -> Callable[..., None]:
    @kernel
    def evaluate(coords: np.ndarray, bases: tuple[int, ...], arena: np.ndarray, out: np.ndarray) -> None:
        count, stride = len(coords), arena.shape[1] if tiled else width
        for entry in range(count):
            here, coming = unsigned(entry), unsigned(min(entry + ahead, count - 1))
            total = splat(arena, 0, width)
            for tile in range(0, stride, width):
                term = splat(arena, 1, width)
                for mode in range(order):
                    base = bases[mode] * stride + tile
                    prefetch(arena, base + signed(coords[coming, mode]) * stride, width)
                    term *= load(arena, base + signed(coords[here, mode]) * stride, width)
                total += term
            out[here] = lane_sum(total)

    return evaluate


@functools.cache
def each_pull(pull: Callable[..., Any]) -> Callable[..., None]:
    pulled = numba.njit(inline="always", error_model="numpy")(pull)

    @kernel
    def apply(values: np.ndarray, entries: np.ndarray, out: np.ndarray) -> None:
        for entry in range(len(values)):
            out[entry] = pulled(values[entry], entries[entry])

    return apply
