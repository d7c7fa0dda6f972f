"""Sums over every cell of a model, at the cost of its factors."""

from __future__ import annotations

import math

import numpy as np

from ..core.algebra import Factors, evaluate, gram, hadamard, reconstruct
from ..core.source import Grid
from .losses.base import Loss

#: Under a link, the squares have no closed form. By whether they are to be reported: the most cells that are
#: added up one by one, and otherwise the number that are drawn, which leaves an error of about 1e-2 or 1e-4.
EVERY_CELL, DRAWS = {False: 1 << 12, True: 1 << 27}, {False: 1 << 10, True: 1 << 19}
PIECE = 1 << 15  # cells that are held at once


def zeros_total(loss: Loss, factors: Factors, gradients: dict[int, np.ndarray]) -> float:
    """The loss if every cell held zero. Its gradients are added to ``gradients``."""
    if loss.zero_power == 1:
        sums = [factor.sum(axis=0, dtype=np.float64) for factor in factors]
        for mode, gradient in gradients.items():
            gradient += hadamard(sums, skip=mode)
        return float(hadamard(sums).sum())
    grams = [gram(factor) for factor in factors]
    for mode, gradient in gradients.items():
        gradient += 2 * factors[mode] @ hadamard(grams, skip=mode)
    return float(hadamard(grams).sum())


def zeros_by_row(loss: Loss, factors: Factors, mode: int) -> np.ndarray:
    """The same total, for each slice. By Euler's theorem it is the row times its gradient, over the power."""
    gradients = {mode: np.zeros(factors[mode].shape)}
    zeros_total(loss, factors, gradients)
    return (gradients[mode] * factors[mode]).sum(axis=1) / (loss.zero_power or 1)


def expected_squares(loss: Loss, factors: Factors, careful: bool) -> float:
    """The sum of the squares of every cell's expected value."""
    if loss.link == "identity":
        return float(hadamard([gram(factor) for factor in factors]).sum())
    shape = [len(factor) for factor in factors]
    if math.prod(shape) > EVERY_CELL[careful]:
        return _drawn_squares(loss, factors, DRAWS[careful])
    block, room = list(shape), 4 * PIECE
    for mode in reversed(range(len(shape))):
        block[mode] = min(shape[mode], max(room, 1))
        room //= shape[mode]
    grid = Grid(tuple(slice(0, length) for length in shape), block, range(len(shape)))
    pieces = ([factor[rows] for factor, rows in zip(factors, grid.box(number))] for number in range(grid.count))
    return sum(float(np.square(loss.expected(reconstruct(piece)), dtype=np.float64).sum()) for piece in pieces)


def _drawn_squares(loss: Loss, factors: Factors, draws: int) -> float:
    """Cells are drawn in proportion to their entries, which are positive: a component, and then a row of each mode."""
    rng, rank = np.random.default_rng(0), factors[0].shape[1]
    sums = [factor.sum(axis=0, dtype=np.float64) for factor in factors]
    masses, total = hadamard(sums), 0.0
    # Each column's running share, raised by its number, so that one search serves all the components.
    ladders = [
        (f.cumsum(axis=0, dtype=float) / np.where(s, s, 1) + np.arange(rank)).T.ravel() for f, s in zip(factors, sums)
    ]
    count = min(draws, PIECE)
    for first in range(0, draws, count):
        components = np.searchsorted(masses.cumsum(), (first + np.arange(count) + 0.5) / draws * masses.sum())
        rows = [np.searchsorted(ladder, components + rng.random(count)) % (len(ladder) // rank) for ladder in ladders]
        entries = evaluate(factors, np.stack(rows, axis=1), np.ones(rank))
        total += float((np.square(loss.expected(entries)) / np.maximum(entries, np.finfo(float).tiny)).sum())
    return total * float(masses.sum()) / draws
