"""Positive amounts."""

from __future__ import annotations

import numpy as np

from .base import Loss


class Gamma(Loss):
    """``x / m + log m``: for positive amounts whose noise grows in step with their size."""

    name = "gamma"
    positive = True
    domain = "above zero"
    mean_is_best = True

    def value(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return x / m + np.log(m)

    def slope(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return (1 - x / m) / m

    def curvature(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return 1 / m / m

    def allows(self, x: np.ndarray) -> np.ndarray:
        return x > 0

    def variance(self, expected: np.ndarray) -> np.ndarray:
        return np.square(expected)
