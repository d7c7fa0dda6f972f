"""Looks for the point from which a fit under any loss will reach a good optimum."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..core.algebra import Factors
from ..engines.resources import Resources
from ..objectives.criterion import Criterion
from ..solvers.driver import Run, Solver, Stopping
from . import loss_starts as starts
from . import policy_losses as policy
from .mixtures import Mixture
from .request import Request


class Fitter(NamedTuple):
    """A criterion, and the means to lower it."""

    criterion: Criterion
    solver: Callable[[Criterion, Factors], Solver]
    tol: float
    request: Request
    resources: Resources

    def under(self, criterion: Criterion) -> Fitter:
        return self._replace(criterion=criterion)

    def run(self, start: Factors, tol: float | None = None, max_iter: int | None = None) -> Run:
        """To its end."""
        stopping = Stopping(self.tol if tol is None else tol, max_iter or self.request.max_iter, np.dtype(np.float64))
        solver = self.solver(self.criterion, self.criterion.problem.layout.agree(start))
        return Run(solver, stopping, self.resources).advance()


class Search:
    """Short runs from many points, for about ``steps`` steps at the model's rank. It depends on ``rng`` alone."""

    def __init__(self, fitter: Fitter, steps: float, rng: np.random.Generator) -> None:
        self._fitter, self._left, self._rng = fitter, steps, rng
        self._criterion, self._request, self._rank = fitter.criterion, fitter.request, fitter.request.rank
        self._best: Factors = []
        self._score = math.inf

    def best(self, start: Factors | None) -> Factors:
        """``start`` competes, if there is one."""
        moves = self._mixing() if self._criterion.loss.positive else self._redrawing()
        failures = 0
        for point in itertools.chain([start] if start else [], moves):
            if self._left <= 0 and not self._best:  # it has no rival, so there is no need to score it
                return point
            run = self._run(point, policy.TRIAL_STEPS)
            failures = 0 if run.score < (1 - policy.AGREEMENT) * self._score else failures + 1
            if run.score < self._score:
                self._best, self._score = run.step.factors, run.score
            exact = self._score < policy.NEARLY_EXACT
            if self._left <= 0 or failures == policy.PATIENCE or exact or run.stop_reason == "interrupted":
                break
        return self._best

    def _run(self, start: Factors, steps: int) -> Run:
        run = self._fitter.run(start, policy.TRIAL_TOL, steps)
        self._left -= (len(run.history) + 2) * start[0].shape[1] / self._rank
        return run

    def _random(self, rank: int) -> Factors:
        return starts.random_start(self._criterion, self._request.but(rank=rank), self._rng)

    def _redrawing(self) -> Iterator[Factors]:
        while True:
            yield self._random(self._rank)
            for _ in range(2):
                yield starts.redrawn(self._criterion, self._request, self._best, self._rng)

    def _mixing(self) -> Iterator[Factors]:
        spare, rng = -(-self._rank // 2), self._rng
        yield self._fresh()
        while True:
            yield self._narrowed(Mixture(self._best).split(spare, rng).factors())
            rival = self._run(self._fresh(), policy.WIDE_STEPS).step.factors
            yield rival
            yield self._narrowed(Mixture(self._best, rival).factors(), rng)
            yield self._narrowed(Mixture(self._best).seed(spare, self._criterion, rng).factors(), rng)
            yield Mixture(self._best).merge_to(self._rank - 1, rng).split(1, rng).factors()

    def _fresh(self) -> Factors:
        return self._narrowed(self._random(2 * self._rank), steps=policy.FRESH_STEPS)

    def _narrowed(
        self, wide: Factors, rng: np.random.Generator | None = None, steps: int = policy.WIDE_STEPS
    ) -> Factors:
        """Fit more components than are wanted, and merge them in two rounds."""
        wide = self._run(wide, steps).step.factors
        nearly = Mixture(wide).merge_to(self._rank + -(-self._rank // 4)).factors()
        del wide
        return Mixture(self._run(nearly, policy.WIDE_STEPS // 2).step.factors).merge_to(self._rank, rng).factors()
