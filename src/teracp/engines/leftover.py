"""What a model leaves of complete data. It is never formed: the model's part of an MTTKRP is a small product."""

from __future__ import annotations

import numpy as np

from ..core.algebra import Factors, hadamard
from ..core.seams import Consumer, Engine, Problem, Result, Rows
from ..machine.arrays import beside


class LeftoverProblem(Problem):
    """``problem``'s data less the tensor of ``model``, whose squared error is ``error2``."""

    def __init__(self, problem: Problem, model: Factors, error2: float) -> None:
        self.whole, self.model = problem, model
        self.name, self.shape, self.dtype, self.order = problem.name, problem.shape, problem.dtype, problem.order
        self.entries, self.layout, self.compiled = problem.entries, problem.layout, problem.compiled
        self.survey = problem.survey._replace(norm2=error2)

    def engine(self, factors: Factors) -> Engine:
        return _Engine(self, self.whole.engine(factors))


class _Engine:
    def __init__(self, problem: LeftoverProblem, whole: Engine) -> None:
        self._whole, self._total, self.factors = whole, problem.layout.sum, whole.factors
        self._model = [beside(old, new) for old, new in zip(problem.model, self.factors)]
        self._overlaps: dict[int, np.ndarray] = {}  # by mode: of the model's columns with ours

    def changed(self, mode: int) -> None:
        self._whole.changed(mode)
        self._overlaps.pop(mode, None)

    def equations(self, mode: int, consume: Consumer[Result]) -> list[Result]:
        others = [other for other in range(len(self.factors)) if other != mode]
        for other in others:
            if other not in self._overlaps:
                self._overlaps[other] = self._total(self._model[other].T @ self.factors[other])
        overlap = hadamard([self._overlaps[other] for other in others])

        def less_the_model(rows: Rows, rhs: np.ndarray, _: np.ndarray | None) -> Result:
            explained = self._model[mode][rows] @ overlap
            return consume(rows, np.subtract(rhs, explained, out=explained), None)

        return self._whole.equations(mode, less_the_model)
