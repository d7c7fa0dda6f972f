"""Each mode's update rule as the factors move.

A penalty on whole components is a price on the constrained column's cost, and in every other mode a power of that
column's norm. The power is at most 2, so a multiple of the squared norm touches it from above, and serves instead.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.algebra import Factors
from ..core.seams import Problem
from .objective import Objective
from .update import Update

SEED = 1e-6  # of a mode's longest column: the norm at which one of zero is priced, since its own price is infinite


class Rules:
    """Tell it of every factor that has ``moved``. It need not hear of columns that are only rescaled."""

    def __init__(
        self, problem: Problem, objective: Objective, factors: Factors, grams: Factors, dtype: np.dtype
    ) -> None:
        self._problem, self._objective, self._dtype = problem, objective, dtype
        self._constant = {} if objective.priced else {mode: objective.rule(mode, dtype) for mode in objective.free}
        self._unit_costs: dict[int, list[np.ndarray]] = {}  # by mode and constraint, of columns of unit length
        for mode in objective.priced:
            self.moved(mode, factors[mode], grams[mode])

    def moved(self, mode: int, factor: np.ndarray, gram: np.ndarray) -> None:
        if mode in self._objective.priced:
            self._unit_costs[mode] = self._objective.unit_costs(self._problem, mode, factor, np.sqrt(gram.diagonal()))

    def of(self, mode: int, grams: Factors) -> Update:
        if self._constant:
            return self._constant[mode]
        norms = np.sqrt([gram.diagonal() for gram in grams])
        own = norms[mode].copy()
        if not own.all():
            own[own == 0] = SEED * (own.max() or 1.0)
        norms[mode] = 1
        others, curvature = norms.prod(axis=0), np.zeros(len(own))
        for other, constraints in self._objective.priced.items():
            for constraint, costs in zip(constraints if other != mode else (), self._unit_costs[other]):
                degree = constraint.degree
                curvature += degree / 2 * costs * others**degree * own ** (degree - 2)
        return self._objective.rule(mode, self._dtype, others, curvature)

    def penalty(self, factors: Factors, grams: Factors) -> Any:
        total = self._objective.plain_penalty(self._problem, factors)
        if self._unit_costs:
            total += self._objective.priced_penalty(self._unit_costs, np.sqrt([gram.diagonal() for gram in grams]))
        return total
