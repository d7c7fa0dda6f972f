"""The squared error of ALS, at almost no cost.

It is |X|^2 - 2<X,M> + |M|^2, from the last update of a sweep. That cancels when the error is small, so from
then on the error is measured on the residual now and then, and followed in between by each update's gain.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

RESOLUTION = 1e6  # times epsilon times |X|^2: above this, the identity has six digits
JITTER = 1e-4  # of the resolution or the error: a rise that rounding explains
FALL = 100  # by which the error may fall on trust, since each fall of ten loses a digit
FIRST_TRUST, MOST_TRUST = 4, 32  # sweeps between measurements, while they bear the gains out
DRIFT = 0.25  # of the measured gain, by which the followed one may differ
BLUR = 100  # times epsilon: how far off a number may be after the sums of an MTTKRP


def resolution(norm2: float, dtype: np.dtype) -> float:
    """The squared error below which the identity cannot be trusted."""
    return RESOLUTION * float(np.finfo(dtype).eps) * norm2


class ErrorTracker:
    """``measure()`` gives the squared error from the residual. ``error2`` is where it starts."""

    def __init__(self, norm2: float, error2: float, dtype: np.dtype, measure: Callable[[], float]) -> None:
        self._norm2, self._measure = norm2, measure
        self._resolution = resolution(norm2, dtype)
        # Each update also fits the rounding errors of its MTTKRP, so a gain this small may not be real.
        self._doubtful = (BLUR * float(np.finfo(dtype).eps)) ** 2 * norm2
        self._measured, self._trust, self._unchecked = math.inf, FIRST_TRUST, 0
        self.error2 = error2  #: after the last sweep
        self.running: Any = error2  #: within a sweep. It lives where the data does

    @property
    def following(self) -> bool:
        """Whether to be told of every update's change, rather than the last one's |M|^2 - 2<X,M>."""
        return self._measured < math.inf

    def note(self, amount: Any) -> None:
        self.running = amount + (self.running if self.following else self._norm2)

    def end_sweep(self, running: float) -> float:
        """``running`` is that attribute, read back."""
        before, self._unchecked = self.error2, self._unchecked + 1
        self.running = self._checked(running) if self._is_due(running) else running
        self.error2 = self.running
        if 0 < self.error2 - before < JITTER * min(self._resolution, before) or (
            self.following and 0 < self.error2 - before < self._doubtful
        ):
            self.error2 = before
        return self.error2

    def _is_due(self, running: float) -> bool:
        if not self.following:
            return running < self._resolution
        doubtful = self.error2 / RESOLUTION / 10 < abs(self.error2 - running) < self._doubtful
        return doubtful or running < self._measured / FALL or self._unchecked >= self._trust

    def _checked(self, running: float) -> float:
        measured = self._measure()
        if self.following:
            honest = abs(running - measured) <= DRIFT * abs(self._measured - measured)
            self._trust = min(2 * self._trust, MOST_TRUST) if honest else 1
        self._measured, self._unchecked = measured, 0
        return measured
