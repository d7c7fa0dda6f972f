"""Measurements with outliers."""

from __future__ import annotations

import math
from typing import Self

import numpy as np

from ...core import checks
from .base import Loss

#: The threshold over the median absolute residual: 1.345 standard deviations, which loses 5% on Gaussian noise.
MEDIANS = 1.345 / 0.6745
LEAST = 1e-4  # of the typical value: without noise the estimate would shrink for ever


class Huber(Loss):
    """``(x - m)^2`` up to a threshold, and a straight line beyond, so that gross errors have little pull.

    Args:
        threshold: in the data's units. By default, 1.345 robust standard deviations of the residuals.
    """

    name = "huber"
    deviance_scale = 1.0

    def __init__(self, threshold: float | None = None) -> None:
        if threshold is not None and not checks.amount(threshold, "threshold"):
            raise ValueError("threshold must be above zero")
        self.threshold = math.nan if threshold is None else float(threshold)

    def value(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        residual = m - x
        clipped = residual.clip(-self.threshold, self.threshold)
        residual *= 2
        residual -= clipped
        return residual * clipped

    def slope(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return 2 * (m - x).clip(-self.threshold, self.threshold)

    def curvature(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return 2 * self.threshold / np.maximum(abs(m - x), self.threshold)

    @property
    def settled(self) -> bool:
        return not math.isnan(self.threshold)

    def estimated(self, x: np.ndarray, m: np.ndarray, weights: np.ndarray) -> Self:
        # Where most cells are zeros, which any model gets right, the others say how large the noise is.
        telling = x != 0 if 0 < 2 * np.count_nonzero(x) < len(x) else slice(None)
        x, m, weights = x[telling], m[telling], weights[telling]
        residual, size = (np.quantile(abs(v), 0.5, weights=weights, method="inverted_cdf") for v in (m - x, x))
        return self.but(threshold=float(max(MEDIANS * residual, LEAST * size)) or 1.0)
