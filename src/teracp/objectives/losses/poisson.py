"""Counts."""

from __future__ import annotations

import numpy as np

from .base import Loss


class Poisson(Loss):
    """``m - x log m``: for counts, of which the model is the rate."""

    name = "poisson"
    positive = True
    domain = "zero or more"
    zero_power = 1
    mean_is_best = True

    def value(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return m - x * np.log(m)

    def slope(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return 1 - x / m

    @staticmethod
    def pull(x: float, m: float) -> float:
        return x / m

    def curvature(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return x / m / m

    def allows(self, x: np.ndarray) -> np.ndarray:
        return x >= 0

    def variance(self, expected: np.ndarray) -> np.ndarray:
        return expected
