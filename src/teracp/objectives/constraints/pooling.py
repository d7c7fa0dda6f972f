"""The kernel of regression on one peak: Stout's prefix isotonic regression, which pools adjacent violators."""

from __future__ import annotations

import numpy as np

from ...machine.simd import kernel
from .columns import level


@kernel
def _rising(
    b: np.ndarray, w: np.ndarray, slope: float, floor: bool, backward: bool, pools: np.ndarray, firsts: np.ndarray
) -> None:
    """For each length, the last pool of the best rising fit to that many entries, and what that whole fit gains."""
    count, totals, weights, levels, gains = len(b), pools[0], pools[1], pools[2], pools[3]
    gains[0] = 0.0
    for end in range(1, count + 1):
        at, first = count - end if backward else end - 1, end - 1
        total, weight = b[at], w[at]
        height = level(total, weight, slope, floor)
        while first > 0 and levels[first] >= height:
            total, weight, first = total + totals[first], weight + weights[first], firsts[first]
            height = level(total, weight, slope * (end - first), floor)
        totals[end], weights[end], levels[end], firsts[end] = total, weight, height, first
        gains[end] = gains[first] + weight * height * height


@kernel
def one_peak(b: np.ndarray, w: np.ndarray, slope: float, floor: bool, out: np.ndarray) -> None:
    """Minimise ``sum(w a^2 - 2 b a + slope |a|)`` over the ``a`` that rise and then fall."""
    count = len(b)
    pools, firsts = np.empty((2, 4, count + 1)), np.empty((2, count + 1), np.int64)
    for side in range(2):
        _rising(b, w, slope, floor, side == 1, pools[side], firsts[side])
    split = 0
    for end in range(1, count + 1):
        if pools[0, 3, end] + pools[1, 3, count - end] > pools[0, 3, split] + pools[1, 3, count - split]:
            split = end
    for side in range(2):
        end = count - split if side else split
        while end > 0:
            for i in range(firsts[side, end], end):
                out[count - 1 - i if side else i] = pools[side, 2, end]
            end = firsts[side, end]
