"""Many small systems at once, one to a SIMD lane. LAPACK spends longer on a call than on such a system."""

from __future__ import annotations

import numpy as np
from numba import uint64 as unsigned

from ..machine.simd import kernel, load, splat, store

LANES = 16  # two registers or more, so that one sum need not wait for the last


@kernel
def _solve(
    grams: np.ndarray, rhs: np.ndarray | None, current: np.ndarray | None, shift: float, relax: float, out: np.ndarray
) -> None:
    """By G = L D L'. ``grams`` has a flat matrix in each row. Without ``rhs``, ``out`` gets the inverses' diagonals."""
    count, rank = out.shape
    lower = np.zeros((rank * (rank + 1) // 2, LANES))
    rows, moves = np.zeros((rank, LANES)), np.zeros((rank, LANES))
    scaled, pivots = np.zeros((rank, LANES)), np.zeros((rank, LANES))
    for first in range(0, count, LANES):
        used = min(LANES, count - first)
        for lane in range(used):
            row, at = unsigned(first + lane), unsigned(0)
            for r in range(rank):
                if rhs is not None and current is not None:
                    rows[r, lane], moves[r, lane] = current[row, r], rhs[row, r]
                for s in range(r + 1):
                    lower[at, lane] = grams[row, unsigned(r * rank + s)]
                    at += unsigned(1)
        for r in range(0 if rhs is None else rank):  # the slope at the current rows
            base, own = r * (r + 1) // 2 * LANES, load(rows, r * LANES, LANES)
            slope = load(moves, r * LANES, LANES) - load(lower, base + r * LANES, LANES) * own
            for s in range(r):
                entry = load(lower, base + s * LANES, LANES)
                slope -= entry * load(rows, s * LANES, LANES)
                store(moves, s * LANES, load(moves, s * LANES, LANES) - entry * own)
            store(moves, r * LANES, slope)
        for r in range(rank):  # row r of L, and of the forward substitution
            diagonal = r * (r + 1) // 2 + r
            base = (diagonal - r) * LANES
            pivot = load(lower, diagonal * LANES, LANES) * splat(lower, 1 + shift, LANES)
            move = load(moves, r * LANES, LANES)
            for s in range(r):
                total, other = load(lower, base + s * LANES, LANES), s * (s + 1) // 2 * LANES
                for k in range(s):
                    total -= load(scaled, k * LANES, LANES) * load(lower, other + k * LANES, LANES)
                entry = total * load(pivots, s * LANES, LANES)
                store(scaled, s * LANES, total)
                store(lower, base + s * LANES, entry)
                pivot -= total * entry
                move -= entry * load(moves, s * LANES, LANES)
            store(moves, r * LANES, move)
            store(pivots, r * LANES, pivot)
            for lane in range(LANES):  # rounding must not undo the shift
                least = shift * lower[diagonal, lane]
                pivots[r, lane] = 1 / max(pivots[r, lane], least) if least > 0 else 0.0
        for r in range(rank - 1, -1, -1):
            if rhs is None:  # column r of the inverse of L, whose weighted squares are the answer
                total = load(pivots, r * LANES, LANES)
                store(scaled, r * LANES, splat(lower, 1, LANES))
                for s in range(r + 1, rank):
                    entry, base = splat(lower, 0, LANES), s * (s + 1) // 2 * LANES
                    for k in range(r, s):
                        entry -= load(lower, base + k * LANES, LANES) * load(scaled, k * LANES, LANES)
                    store(scaled, s * LANES, entry)
                    total += entry * entry * load(pivots, s * LANES, LANES)
            else:  # the back substitution
                total = load(moves, r * LANES, LANES) * load(pivots, r * LANES, LANES)
                for s in range(r + 1, rank):
                    total -= load(lower, (s * (s + 1) // 2 + r) * LANES, LANES) * load(moves, s * LANES, LANES)
            store(moves, r * LANES, total)
        for lane in range(used):
            for r in range(rank):
                out[unsigned(first + lane), r] = rows[r, lane] + relax * moves[r, lane]


def _flat(matrices: np.ndarray) -> np.ndarray:
    return np.require(matrices.reshape(len(matrices), -1), np.float64, ["C", "W"])


def moved(grams: np.ndarray, rhs: np.ndarray, current: np.ndarray, shift: float, relax: float) -> np.ndarray:
    """Each row moved ``relax`` times the way to its own system's solution, with the diagonal raised by ``shift``."""
    new = np.empty(rhs.shape)
    _solve(_flat(grams), _flat(rhs), _flat(current), shift, float(relax), new)
    return new


def inverse_diagonals(grams: np.ndarray, shift: float) -> np.ndarray:
    diagonals = np.empty(grams.shape[:2])
    _solve(_flat(grams), None, None, shift, 1.0, diagonals)
    return diagonals
