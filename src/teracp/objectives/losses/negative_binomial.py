"""Counts that vary more than Poisson's."""

from __future__ import annotations

import math
from typing import Self

import numpy as np

from ...core import checks
from ...core.scalar_search import least_between
from .base import TINY, Loss

DISPERSIONS = (1e-6, 1e3)  # the range of an estimate: from Poisson in all but name, to nearly all zeros


class NegativeBinomial(Loss):
    """For counts with mean ``m`` and variance ``m + dispersion * m^2``.

    Args:
        dispersion: by default, the most likely one.
    """

    name = "negative_binomial"
    positive = True
    domain = "zero or more"
    mean_is_best = True

    def __init__(self, dispersion: float | None = None) -> None:
        if dispersion is not None and not checks.amount(dispersion, "dispersion"):
            raise ValueError("dispersion must be above zero: at zero, the loss is 'poisson'")
        self.dispersion = math.nan if dispersion is None else float(dispersion)

    def value(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return (x + 1 / self.dispersion) * np.log1p(self.dispersion * m) - x * np.log(m)

    def slope(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return (m - x) / self.variance(m)

    def curvature(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return 1 / self.variance(m)

    def allows(self, x: np.ndarray) -> np.ndarray:
        return x >= 0

    def variance(self, expected: np.ndarray) -> np.ndarray:
        return expected * (1 + self.dispersion * expected)

    @property
    def settled(self) -> bool:
        return not math.isnan(self.dispersion)

    def estimated(self, x: np.ndarray, m: np.ndarray, weights: np.ndarray) -> Self:
        counts, places = np.unique(x, return_inverse=True)
        shares, m = np.bincount(places, weights), np.maximum(m, TINY)

        def cost(exponent: float) -> float:
            """The whole negative log-likelihood, but for terms of the counts alone."""
            size = math.exp(-exponent)
            ways = shares @ (_log_gamma(counts + size) - math.lgamma(size) + counts * exponent)
            return float(weights @ ((x + size) * np.log1p(m / size)) - ways)

        low, high = map(math.log, DISPERSIONS)
        return self.but(dispersion=math.exp(least_between(cost, low, high, steps=16)))


def _log_gamma(z: np.ndarray) -> np.ndarray:
    """Stirling's series, six places further up, where it is good to 1e-8."""
    far = z + 6
    series = (far - 0.5) * np.log(far) - far + math.log(2 * math.pi) / 2 + (1 / 12 - 1 / (360 * far * far)) / far
    return series - sum(np.log(z + place) for place in range(6))
