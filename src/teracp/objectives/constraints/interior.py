"""Rows that sum to 1 and are coupled by stencils, by a primal-dual interior-point method.

Gradient steps would crawl where the stencils are stiff. With the unknowns in row order, each row followed by the
multiplier of its sum, Newton's equations are banded.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import solve_banded

from ...core.algebra import times
from .banded import bands_of

MOST_STEPS = 60
GAP = 1e-13  # the mean product of an entry and its multiplier at which to stop, with the data's terms near 1
LEAST_CENTRING = 1e-3  # share of that product which a step aims for, after a full one
BOUNDARY = 0.995  # of the way to it that a step goes
SHIFT = 1e-13  # of the diagonal, against rounding


class StiffRows:
    """The quadratic of ``gram``, plus each column's ``stiffness`` times the squares of what ``stencils`` give."""

    def __init__(self, gram: np.ndarray, stencils: np.ndarray, stiffness: np.ndarray) -> None:
        self._gram, self._stencils, self._stiffness = gram, stencils, stiffness

    def product(self, rows: np.ndarray) -> np.ndarray:
        stencils, total, count = self._stencils, times(rows, self._gram), len(self._stencils)
        bends = self._stiffness * sum(stencils[:, k : k + 1] * rows[k : k + count] for k in range(3))
        for k in range(3):
            total[k : k + count] += stencils[:, k : k + 1] * bends
        return total

    def _diagonals(self, count: int, rank: int, unit: float) -> np.ndarray:
        """As LAPACK keeps them, by diagonal, row and unknown."""
        width, bands = rank + 1, bands_of(self._stencils, count)
        middle, diagonals = 2 * width, np.zeros((4 * width + 1, count, width))
        for r in range(rank):
            diagonals[middle - r : middle - r + rank, :, r] = np.atleast_2d(self._gram[..., r]).T / unit
            diagonals[middle + rank - r, :, r] = diagonals[middle + r - rank, :, rank] = 1
        for apart in range(min(3, count)):
            coupling = np.outer(bands[apart, : count - apart], self._stiffness / unit)
            diagonals[middle + apart * width, : count - apart, :rank] += coupling
            if apart:
                diagonals[middle - apart * width, apart:, :rank] += coupling
        diagonals[middle] *= 1 + SHIFT
        return diagonals

    def minimiser(self, rhs: np.ndarray) -> np.ndarray:
        count, rank = rhs.shape
        unit = max(float(np.abs(self._gram).max()), float(np.abs(rhs).max())) or 1.0
        diagonals, middle = self._diagonals(count, rank, unit), 2 * (rank + 1)
        own, right = diagonals[middle, :, :rank].copy(), np.zeros((count, rank + 1))
        rows, duals, centring = np.full(rhs.shape, 1 / rank), np.ones(rhs.shape), 0.1
        for _ in range(MOST_STEPS):
            gap = np.vdot(rows, duals) / rows.size
            if gap < GAP:
                break
            push = centring * gap / rows
            diagonals[middle, :, :rank] = own + duals / rows
            right[:, :rank] = (rhs - self.product(rows)) / unit + push
            flat = solve_banded(
                (middle, middle), diagonals.reshape(len(diagonals), -1), right.ravel(), check_finite=False
            )
            move = flat.reshape(right.shape)[:, :rank]
            dual_move = push - duals - duals / rows * move
            length = BOUNDARY / max(BOUNDARY, -(move / rows).min(), -(dual_move / duals).min())
            rows, duals = rows + length * move, duals + length * dual_move
            centring = max((1 - length) ** 2, LEAST_CENTRING)
        return rows / rows.sum(axis=1, keepdims=True)
