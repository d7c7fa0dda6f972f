"""A streamed tensor as a problem, once a pass has surveyed it."""

from __future__ import annotations

import numpy as np

from ...core.algebra import Factors
from ...core.seams import Consumer, MomentConsumer, Problem, Result, Slope, Survey
from ..dense.engine import ALL_ROWS
from .passes import Passes
from .scan import Scanner


class StreamedProblem(Problem):
    """A slope costs one pass. An engine is for data with gaps, and costs a pass for each mode, on ``readers``."""

    def __init__(self, scanner: Scanner, survey: Survey, readers: int = 1) -> None:
        self.passes, self.survey = Passes(scanner, survey.scale, survey.coverage is not None), survey
        self.shape, self.dtype, self.entries = scanner.source.shape, scanner.source.dtype, scanner.source.size
        self.order, self.name, self.layout = range(len(self.shape)), str(scanner.plan), self.passes.layout
        self._readers = readers

    def residual(self, factors: Factors) -> float:
        return self.passes.error2(factors)

    def slope(self, factors: Factors) -> Slope:
        return self.passes.slope(factors)

    def engine(self, factors: Factors) -> _StreamedEngine:
        return _StreamedEngine(self.passes, factors, self._readers)

    def uncertain_engine(self, factors: Factors) -> _StreamedEngine:
        return self.engine(factors)


class _StreamedEngine:
    def __init__(self, passes: Passes, factors: Factors, readers: int) -> None:
        self._passes, self._readers = passes, readers
        self.factors = [np.array(factor, passes.dtype) for factor in factors]
        self._variances = [np.zeros(factor.shape) for factor in factors]
        self._last: dict[int, Factors] = {}  # a mode's sums hold until another mode changes

    def changed(self, mode: int, variances: np.ndarray | None = None) -> None:
        if variances is not None:
            self._variances[mode] = variances
        if mode not in self._last:
            self._last = {}

    def moments(self, mode: int, consume: MomentConsumer[Result]) -> list[Result]:
        if mode not in self._last:
            self._last = {mode: self._passes.moments(self.factors, self._variances, mode, self._readers)}
        return [consume(ALL_ROWS, *self._last[mode])]

    def equations(self, mode: int, consume: Consumer[Result]) -> list[Result]:
        return self.moments(mode, lambda rows, rhs, grams, _: consume(rows, rhs, grams))
