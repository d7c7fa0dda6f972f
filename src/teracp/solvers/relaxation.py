"""How far past its minimiser each block of a sweep is moved."""

from __future__ import annotations

import math

MOST = 1.97  # at 2 a move gains nothing
FAST = 0.5  # a rate of convergence that stretching cannot improve on
MARGIN = 0.6  # the power of the best rate, factor - 1, above which the rate counts as slow
RAISE, LOWER = 0.15, 0.1  # shares of the way to 2 by which the factor moves


class Relaxation:
    """Tunes the stretch as for successive over-relaxation, where no mode decays faster than ``factor - 1``."""

    def __init__(self, objective: float = math.nan) -> None:
        self.factor = 1.0
        self._objective, self._gain = objective, 0.0

    def observe(self, objective: float) -> None:
        """Take note of where a sweep ended."""
        gain = self._objective - objective
        if gain <= 0:
            self.factor = 1 + (self.factor - 1) / 2
        elif self._gain > 0:
            slow = math.sqrt(gain / self._gain) > max(FAST, (self.factor - 1) ** MARGIN)
            self.factor += RAISE * (MOST - self.factor) if slow else -LOWER * (2 - self.factor)
        self.factor = max(self.factor, 1.0)
        self._objective, self._gain = objective, gain
