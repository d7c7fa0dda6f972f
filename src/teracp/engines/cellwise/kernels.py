"""The inner loops for listed cells. ``factors`` is a tuple of contiguous matrices, one for each mode."""

from __future__ import annotations

import numpy as np
from numba import uint64 as unsigned

from ...machine.simd import kernel


@kernel
def evaluate(coords: np.ndarray, factors: tuple[np.ndarray, ...], out: np.ndarray) -> None:
    """The model's entries."""
    for cell in range(len(coords)):
        total = 0.0
        for r in range(factors[0].shape[1]):
            term = 1.0
            for mode in range(len(factors)):
                term *= factors[mode][unsigned(coords[cell, mode]), r]
            total += term
        out[cell] = total


@kernel
def spread(
    coords: np.ndarray,
    factors: tuple[np.ndarray, ...],
    mode: int,
    others: np.ndarray,
    slopes: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to each cell's row of ``out`` its slope times the product of its rows in the other modes."""
    product = np.empty(out.shape[1])
    for cell in range(len(coords)):
        product[:] = slopes[cell]
        for other in others:
            factor, row = factors[other], unsigned(coords[cell, other])
            for r in range(len(product)):
                product[r] *= factor[row, r]
        row = unsigned(coords[cell, mode])
        for r in range(len(product)):
            out[row, r] += product[r]


@kernel
def spread_pairs(
    coords: np.ndarray,
    factors: tuple[np.ndarray, ...],
    mode: int,
    others: np.ndarray,
    curvatures: np.ndarray,
    out: np.ndarray,
) -> None:
    """The same for the product's outer square: its lower triangle, or the diagonal if ``out`` has room for no more."""
    rank = factors[0].shape[1]
    product = np.empty(rank)
    for cell in range(len(coords)):
        product[:] = 1.0
        for other in others:
            factor, row = factors[other], unsigned(coords[cell, other])
            for r in range(rank):
                product[r] *= factor[row, r]
        row, place = unsigned(coords[cell, mode]), 0
        for r in range(rank):
            scaled = curvatures[cell] * product[r]
            for s in range(r if out.shape[1] == rank else 0, r + 1):
                out[row, unsigned(place)] += scaled * product[unsigned(s)]
                place += 1
