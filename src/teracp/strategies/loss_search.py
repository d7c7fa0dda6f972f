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
    #: The last run on all the cells, with its criterion: what there is to hand back if the next pass is stopped.
    latest: list[tuple[Criterion, Run]] | None = None

    def under(self, criterion: Criterion) -> Fitter:
        return self._replace(criterion=criterion)

    def run(self, start: Factors, tol: float | None = None, max_iter: int | None = None) -> Run:
        """To its end."""
        stopping = Stopping(self.tol if tol is None else tol, max_iter or self.request.max_iter, np.dtype(np.float64))
        solver = self.solver(self.criterion, self.criterion.problem.layout.agree(start))
        run = Run(solver, stopping, self.resources).advance()
        if self.latest is not None and not self.criterion.holdout and start[0].shape[1] == self.request.rank:
            self.latest[:] = [(self.criterion, run)]
        return run


class Search:
    """Short runs from many points, for about ``steps`` steps at the model's rank. It depends on ``rng`` alone."""

    def __init__(self, fitter: Fitter, steps: float, rng: np.random.Generator) -> None:
        self._fitter, self._left, self._rng = fitter, steps, rng
        self._criterion, self._request, self._rank = fitter.criterion, fitter.request, fitter.request.rank
        self._best: Factors = []  #: of the present attempt, from which its moves set out

    def best(self, start: Factors | None) -> Factors:
        """Attempts are independent, since some optima are left by no single move. ``start`` joins the first."""
        best, score = self._attempt(start)
        for _ in range(policy.MOST_ATTEMPTS - 1):
            if self._left <= 0:
                break
            other, its_score = self._attempt(None)
            if its_score < score:
                best, score = other, its_score
        return best

    def _attempt(self, start: Factors | None) -> tuple[Factors, float]:
        """Move from the best point so far, until several moves in a row have failed."""
        moves = self._mixing() if self._criterion.loss.positive else self._redrawing()
        score, failures = math.inf, 0
        for point in itertools.chain([start] if start else [], moves):
            if self._left <= 0 and not self._best:  # it has no rival, so there is no need to score it
                return point, score
            run = self._run(point, policy.TRIAL_STEPS)
            failures = 0 if run.score < (1 - policy.AGREEMENT) * score else failures + 1
            if run.score < score or not self._best:
                self._best, score = run.step.factors, run.score
            if score < policy.NEARLY_EXACT or run.stop_reason == "interrupted":
                self._left = 0
            if self._left <= 0 or failures == policy.PATIENCE:
                break
        return self._best, score

    def _run(self, start: Factors, steps: int) -> Run:
        run = self._fitter.run(start, policy.TRIAL_TOL, steps)
        self._left -= (len(run.history) + 2) * start[0].shape[1] / self._rank
        return run

    def _random(self, rank: int) -> Factors:
        """Starts of little spread all lead to much the same place, so only the first is one."""
        spread = policy.FULL_SPREAD if self._best else 0.0
        return starts.random_start(self._criterion, self._request.but(rank=rank), self._rng, spread)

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
            yield Mixture(self._best).merge_to(self._rank - 1, rng).split(1, rng).factors()
            rival = self._run(self._fresh(), policy.WIDE_STEPS).step.factors
            yield rival
            yield self._narrowed(Mixture(self._best, rival).factors(), rng)
            yield self._narrowed(Mixture(self._best).seed(spare, self._criterion, rng).factors(), rng)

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
