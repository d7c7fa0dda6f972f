"""Kernels for rows whose entries are not negative and sum to 1."""

from __future__ import annotations

import numpy as np

from ...machine.simd import kernel

TRADES = 4  # in a row's update, for each component
SETTLED = 1e-3  # of the first difference between two slopes, at which a row's trading stops


@kernel
def _project(row: np.ndarray) -> None:
    """Michelot's method: lower all entries alike, until those that stay positive sum to 1."""
    top = row.max()
    cut, kept = -np.inf, 0
    for _ in range(len(row)):
        total, count = 0.0, 0
        for entry in row:
            if entry - top > cut:
                total, count = total + (entry - top), count + 1
        if count == kept:
            break
        cut, kept = (total - 1) / count, count
    for r in range(len(row)):
        row[r] = max(row[r] - top - cut, 0.0)


@kernel
def _project_all(rows: np.ndarray) -> None:
    for i in range(len(rows)):
        _project(rows[i])


@kernel
def _trade(gram: np.ndarray, row: np.ndarray, pull: np.ndarray) -> None:
    """Move the best amount to the entry that wants it most, from the one for which that gains most."""
    rank, first = len(row), 0.0
    for _ in range(TRADES * rank):
        taker, giver, amount, best, widest = pull.argmax(), -1, 0.0, 0.0, 0.0
        for s in range(rank):
            gap = pull[taker] - pull[s]
            if row[s] > 0 and gap > 0:
                curvature = gram[taker, taker] + gram[s, s] - 2 * gram[taker, s]
                share = row[s] if gap >= curvature * row[s] else gap / curvature
                gain, widest = share * (2 * gap - curvature * share), max(widest, gap)
                if gain > best:
                    giver, amount, best = s, share, gain
        first = max(first, widest)
        if giver < 0 or widest < SETTLED * first:
            return
        row[taker] += amount
        row[giver] -= amount
        for s in range(rank):
            pull[s] -= amount * (gram[taker, s] - gram[giver, s])


@kernel
def _descend(grams: np.ndarray, rhs: np.ndarray, rows: np.ndarray, relax: float) -> None:
    count, rank = rows.shape
    start, first_pull, pull = np.empty(rank), np.empty(rank), np.empty(rank)
    for i in range(count):
        gram, row = grams[min(i, len(grams) - 1)], rows[i]
        if row.min() < 0 or abs(row.sum() - 1) > 1e-14:
            _project(row)
        for r in range(rank):
            total = rhs[i, r]
            for s in range(rank):
                total -= gram[r, s] * row[s]
            start[r], first_pull[r], pull[r] = row[r], total, total
        _trade(gram, row, pull)
        # Stretch the move, as far as the row stays in the set and its objective falls.
        stretch, slope, curvature = relax, 0.0, 0.0
        for r in range(rank):
            move = row[r] - start[r]
            slope, curvature = slope + move * first_pull[r], curvature + move * (first_pull[r] - pull[r])
            if move < 0:
                stretch = min(stretch, -start[r] / move)
        if stretch > 1 and stretch * curvature < 2 * slope:
            for r in range(rank):
                row[r] = max(start[r] + stretch * (row[r] - start[r]), 0.0)


def nearest(rows: np.ndarray) -> np.ndarray:
    new = np.array(rows, np.float64, order="C")
    _project_all(new)
    return new


def descend(gram: np.ndarray, rhs: np.ndarray, current: np.ndarray, relax: float) -> np.ndarray:
    """Rows in the set whose objective is no higher than that of those nearest to ``current``."""
    grams = np.ascontiguousarray(gram, np.float64).reshape(-1, *gram.shape[-2:])
    new = np.array(current, np.float64, order="C")
    _descend(grams, np.ascontiguousarray(rhs, np.float64), new, float(relax))
    return new
