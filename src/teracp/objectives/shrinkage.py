"""The priors of a fit under any loss. Each draws a mode's rows toward a typical row."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Penalty(NamedTuple):
    value: float
    gradient: np.ndarray
    curvature: Any  #: of each entry alone. It broadcasts against the factor


@dataclass(frozen=True)
class Pseudocounts:
    """For positive factors: ``strength * sum(a / c - 1 - log(a / c))``, where c is the mean of a's column.

    Under the Poisson loss, that is as if every entry had been seen ``strength`` more times, so none reaches zero.
    It is blind to a column's scale, and leaves the model's total as it is.
    """

    strength: float
    centres: Mapping[int, np.ndarray] | None = None  #: by mode: c, if it is an earlier fit's

    def centre(self, mode: int, sums: np.ndarray, rows: int) -> np.ndarray:
        return sums / rows if self.centres is None else self.centres[mode]

    def total(self, mode: int, sums: np.ndarray, logs: float, rows: int) -> float:
        """From the columns' sums, and the sum of every entry's logarithm."""
        centre = self.centre(mode, sums, rows)
        return self.strength * float((sums / centre - rows + rows * np.log(centre)).sum() - logs)

    def at(self, mode: int, factor: np.ndarray) -> Penalty:
        sums, rows = factor.sum(axis=0), len(factor)
        value = self.total(mode, sums, np.log(factor).sum(), rows)
        push = self.strength / factor
        return Penalty(value, self.strength / self.centre(mode, sums, rows) - push, push / factor)


@dataclass(frozen=True)
class Anchors:
    """For factors of any sign: ``strength * |a - c|^2``. With no centres, that is a ridge."""

    strength: Any  #: one number, or one for each component
    centres: Mapping[int, np.ndarray] | None = None  #: by mode: the row c

    def at(self, mode: int, factor: np.ndarray) -> Penalty:
        away = factor if self.centres is None else factor - self.centres[mode]
        pull = self.strength * away
        return Penalty(float(np.vdot(pull, away)), 2 * pull, 2 * self.strength)


Shrinkage = Pseudocounts | Anchors
