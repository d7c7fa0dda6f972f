"""The kernel of coordinate descent on rows, where each coordinate is clipped at zero or shrunk towards it."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from numba import uint64 as unsigned

from ...core.algebra import times
from ...machine.arrays import on_card
from ...machine.simd import kernel, load, positive_part, splat, store

LANES = 32  # rows that share a Gram matrix are swept together, one to a SIMD lane
LONG = 1024  # rows from which a round costs as much as their MTTKRP, so that they get only one
ROUNDS = 10
NO_PULLS = np.zeros(0)


@functools.cache
def _kernel(lanes: int, signed: bool) -> Callable[..., None]:
    @kernel
    def sweep(
        grams: np.ndarray,
        rhs: np.ndarray,
        current: np.ndarray,
        pulls: np.ndarray,
        relax: float,
        rounds: int,
        new: np.ndarray,
    ) -> None:
        count, rank = rhs.shape
        rows, targets = np.zeros((rank, lanes)), np.zeros((rank, lanes))
        for first in range(0, count, lanes):
            gram = grams[min(first, len(grams) - 1)]
            used = min(lanes, count - first)
            for lane in range(used):
                row = unsigned(first + lane)
                for r in range(rank):
                    rows[r, lane], targets[r, lane] = current[row, r], rhs[row, r]
            for _ in range(rounds):
                for r in range(rank):
                    slope = load(targets, r * lanes, lanes)
                    for s in range(rank):
                        slope -= splat(rows, gram[r, s], lanes) * load(rows, s * lanes, lanes)
                    # A component that has died in another mode keeps its column here, and may revive.
                    step = splat(rows, relax / gram[r, r] if gram[r, r] > 0 else 0.0, lanes)
                    free = load(rows, r * lanes, lanes) + step * slope
                    if signed:
                        reach = splat(rows, pulls[r], lanes) * step
                        below = positive_part(splat(rows, 0.0, lanes) - free - reach)
                        store(rows, r * lanes, positive_part(free - reach) - below)
                    else:
                        store(rows, r * lanes, positive_part(free))
            for lane in range(used):
                row = unsigned(first + lane)
                for r in range(rank):
                    new[row, r] = rows[r, lane]

    return sweep


def _rounds(
    gram: np.ndarray, rhs: np.ndarray, current: np.ndarray, relax: float, rounds: int, pulls: np.ndarray | None = None
) -> np.ndarray:
    if on_card(rhs):
        from ...engines.gpu.kernels import hals_rounds

        return hals_rounds(gram, rhs, current, relax, rounds)
    grams = np.ascontiguousarray(gram).reshape(-1, *gram.shape[-2:])
    rhs, current = np.ascontiguousarray(rhs, current.dtype), np.ascontiguousarray(current)
    new = np.empty_like(current)
    sweep = _kernel(LANES if gram.ndim == 2 else 1, pulls is not None)
    sweep(grams, rhs, current, NO_PULLS if pulls is None else pulls, relax, rounds, new)
    return new


def descend(gram: np.ndarray, rhs: np.ndarray, current: np.ndarray, relax: float) -> np.ndarray:
    """Non-negative rows whose objective is no higher than that of ``current``."""
    if len(rhs) >= LONG:
        return _rounds(gram, rhs, current, relax, 1)
    new = _rounds(gram, rhs, current, 1.0, ROUNDS)
    # Stretch the whole move, in the rows where that still lowers the objective.
    far = np.maximum(current + relax * (new - current), 0)
    middle = (far + current) / 2
    slope = rhs - times(middle, gram)
    return np.where(np.einsum("ir,ir->i", far - current, slope)[:, None] > 0, far, new)


def descend_signed(
    gram: np.ndarray, rhs: np.ndarray, current: np.ndarray, relax: float, pulls: np.ndarray
) -> np.ndarray:
    """The same for rows of either sign, where twice ``pulls`` is each column's price of a magnitude."""
    if len(rhs) >= LONG:
        return _rounds(gram, rhs, current, relax, 1, pulls)
    new = _rounds(gram, rhs, current, 1.0, ROUNDS, pulls)
    far = current + relax * (new - current)
    far[far * new <= 0] = 0
    slope = rhs - times((far + current) / 2, gram)
    gains = np.einsum("ir,ir->i", far - current, slope) - (np.abs(far) - np.abs(current)) @ pulls
    return np.where(gains[:, None] > 0, far, new)
