"""Yes or no."""

from __future__ import annotations

import math

import numpy as np

from .base import Loss

#: A one also costs this share of ``m``. Otherwise a block of ones would send ``m`` to infinity, and every digit of
#: the zeros' total, from which the ones are taken out, with it.
DOUBT = 1e-7


class Bernoulli(Loss):
    """For zeros and ones. A one has the chance ``p = 1 - exp(-m)``, so that a zero costs just ``m``."""

    name = "bernoulli"
    positive = True
    link = "any event"
    domain = "0 or 1"
    zero_power = 1
    mean_is_best = True

    def value(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return (1 - x + DOUBT * x) * m - x * np.log(-np.expm1(-m))

    def slope(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return 1 + DOUBT * x + x / np.expm1(-m)

    @staticmethod
    def pull(x: float, m: float) -> float:
        if m < 0.25:  # the series is good to 1e-11 here, and several times quicker
            square = m * m
            return x * (1 / m + (1 / 2 - DOUBT) + m * (1 / 12 - square * (1 / 720 - square / 30240)))
        return -x * (1 / math.expm1(-m) + DOUBT)

    def curvature(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        chance = -np.expm1(-m)
        return x * (1 - chance) / chance / chance

    def allows(self, x: np.ndarray) -> np.ndarray:
        return (x == 0) | (x == 1)

    def least(self, x: np.ndarray) -> np.ndarray:
        return np.zeros_like(x)

    def variance(self, expected: np.ndarray) -> np.ndarray:
        return expected * (1 - expected)
