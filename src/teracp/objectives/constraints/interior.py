"""Rows that sum to 1 and are coupled by stencils, by primal-dual methods: active sets, and else an interior point.

Gradient steps would crawl where the stencils are stiff. With the unknowns in row order, each row followed by the
multiplier of its sum, Newton's equations are banded.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import solve_banded

from ...core.algebra import times
from .banded import bands_of

MOST_GUESSES = 10  # of which entries are zero. Near the end of a fit the first is right, and far from it they may cycle
SLIGHT = 1e-9  # an entry or a multiplier that may be rounding, with the data's terms near 1
HELD, DAMPING = 1e40, 1e-12  # on the diagonal: of an entry that must not move, and of one that nothing determines
MOST_STEPS = 60
GAP = 1e-13  # the mean product of an entry and its multiplier at which to stop, with the data's terms near 1
LEAST_CENTRING = 1e-3  # share of that product which a step aims for, after a full one
BOUNDARY = 0.995  # of the way to it that a step goes
SHIFT = 1e-13  # of the diagonal, against rounding


class _Newton:
    """Newton's equations, from their diagonals."""

    def __init__(self, diagonals: np.ndarray) -> None:
        self._diagonals, self._middle = diagonals, len(diagonals) // 2
        self._own = diagonals[self._middle, :, :-1].copy()

    def solve(self, added: np.ndarray, pull: np.ndarray, shortfalls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With ``added`` on the diagonal: the move that makes up each row's shortfall, and the sums' multipliers."""
        diagonals, middle, right = self._diagonals, self._middle, np.column_stack([pull, shortfalls])
        diagonals[middle, :, :-1] = self._own + added
        flat = solve_banded((middle, middle), diagonals.reshape(len(diagonals), -1), right.ravel(), check_finite=False)
        found = flat.reshape(right.shape)
        return found[:, :-1], found[:, -1:]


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

    def minimiser(self, rhs: np.ndarray, near: np.ndarray) -> np.ndarray:
        """``near`` is in the set."""
        unit = max(float(np.abs(self._gram).max()), float(np.abs(rhs).max())) or 1.0
        newton = _Newton(self._diagonals(len(rhs), rhs.shape[1], unit))
        rows = self._by_active_sets(newton, rhs, unit, near)
        if rows is None:
            rows = self._by_interior_point(newton, rhs, unit)
        return rows / rows.sum(axis=1, keepdims=True)

    def _by_active_sets(self, newton: _Newton, rhs: np.ndarray, unit: float, rows: np.ndarray) -> np.ndarray | None:
        """Hold some entries at zero and solve for the rest, until none of those is negative and no zero would rise."""
        held = rows < SLIGHT
        for _ in range(MOST_GUESSES):
            rows = np.where(held, 0, rows)
            pull = (rhs - self.product(rows)) / unit
            move, prices = newton.solve(np.where(held, HELD, DAMPING), pull, 1 - rows.sum(axis=1))
            rows = np.where(held, 0, rows + move)
            rising = (rhs - self.product(rows)) / unit - prices > SLIGHT
            wrong = np.where(held, rising, rows < -SLIGHT)
            if not wrong.any():
                return rows.clip(min=0)
            held ^= wrong
        return None

    def _by_interior_point(self, newton: _Newton, rhs: np.ndarray, unit: float) -> np.ndarray:
        rows, duals, centring = np.full(rhs.shape, 1 / rhs.shape[1]), np.ones(rhs.shape), 0.1
        for _ in range(MOST_STEPS):
            gap = np.vdot(rows, duals) / rows.size
            if gap < GAP:
                break
            push = centring * gap / rows
            move, _ = newton.solve(duals / rows, (rhs - self.product(rows)) / unit + push, np.zeros(len(rows)))
            dual_move = push - duals - duals / rows * move
            length = BOUNDARY / max(BOUNDARY, -(move / rows).min(), -(dual_move / duals).min())
            rows, duals = rows + length * move, duals + length * dual_move
            centring = max((1 - length) ** 2, LEAST_CENTRING)
        return rows
