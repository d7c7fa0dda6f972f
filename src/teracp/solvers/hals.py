"""The kernel of the non-negative update."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from ..machine.simd import kernel

LANES = 32  # rows that share a Gram matrix are swept together, one to a SIMD lane


@functools.cache
def _kernel(lanes: int) -> Callable[..., None]:
    @kernel
    def sweep(
        grams: np.ndarray, rhs: np.ndarray, current: np.ndarray, relax: float, rounds: int, new: np.ndarray
    ) -> None:
        count, rank = rhs.shape
        rows, targets, slope = np.zeros((rank, lanes)), np.zeros((rank, lanes)), np.zeros(lanes)
        for first in range(0, count, lanes):
            gram = grams[min(first, len(grams) - 1)]
            used = min(lanes, count - first)
            for lane in range(used):
                for r in range(rank):
                    rows[r, lane], targets[r, lane] = current[first + lane, r], rhs[first + lane, r]
            for _ in range(rounds):
                for r in range(rank):
                    for lane in range(lanes):
                        slope[lane] = targets[r, lane]
                    for s in range(rank):
                        coupling = gram[r, s]
                        for lane in range(lanes):
                            slope[lane] -= coupling * rows[s, lane]
                    # A component that has died in another mode keeps its column here, and may revive.
                    step = relax / gram[r, r] if gram[r, r] > 0 else 0.0
                    for lane in range(lanes):
                        rows[r, lane] = max(rows[r, lane] + step * slope[lane], 0.0)
            for lane in range(used):
                for r in range(rank):
                    new[first + lane, r] = rows[r, lane]

    return sweep


def descend(gram: np.ndarray, rhs: np.ndarray, current: np.ndarray, relax: float) -> np.ndarray:
    """Non-negative rows whose objective is no higher than that of ``current``."""
    sweep = _kernel(LANES if gram.ndim == 2 else 1)
    grams = np.ascontiguousarray(gram).reshape(-1, *gram.shape[-2:])
    rhs, current = np.ascontiguousarray(rhs, current.dtype), np.ascontiguousarray(current)
    new = np.empty_like(current)
    if len(rhs) >= 1024:  # a round over a long mode costs as much as its MTTKRP
        sweep(grams, rhs, current, relax, 1, new)
        return new
    sweep(grams, rhs, current, 1.0, 10, new)
    # Stretch the whole move, in the rows where that still lowers the objective.
    far = np.maximum(current + relax * (new - current), 0)
    middle = (far + current) / 2
    slope = rhs - (middle @ gram if gram.ndim == 2 else np.einsum("irs,is->ir", gram, middle))
    return np.where(np.einsum("ir,ir->i", far - current, slope)[:, None] > 0, far, new)
