"""Leaving poor optima under any loss: a race of starts, and then one component redrawn at a time."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..core.algebra import Factors
from ..engines.resources import Resources
from ..objectives.criterion import Criterion
from ..solvers.driver import Run, Solver, Stopping
from . import loss_starts as starts
from . import policy_losses as policy
from .request import Request


@dataclass(frozen=True)
class LossSearch:
    criterion: Criterion
    request: Request
    resources: Resources
    solver: Callable[[Criterion, Factors], Solver]
    steps: int  #: that a start may spend on searching
    racers: int  #: runs that memory can hold at once

    def under(self, criterion: Criterion) -> LossSearch:
        return dataclasses.replace(self, criterion=criterion)

    def run(self, start: Factors, tol: float | None = None, max_iter: int | None = None) -> Run:
        tol = policy.tolerance(self.request) if tol is None else tol
        stopping = Stopping(tol, max_iter or self.request.max_iter, np.dtype(np.float64))
        start = self.criterion.problem.layout.agree(start)
        return Run(self.solver(self.criterion, start), stopping, self.resources)

    def first_point(self, number: int) -> Factors:
        rng, request = self.request.rng(number), self.request
        if request.given is None:
            return starts.random_start(self.criterion, request, rng)
        if number == 0:
            return starts.given_start(self.criterion, request, rng)
        drawn = starts.random_start(self.criterion, request, rng)
        return [request.given[mode] if mode in request.objective.fixed else own for mode, own in enumerate(drawn)]

    def best_from(self, start: Factors, number: int) -> Run:
        """A finished run. It depends on its start and its number alone, so that more starts are never worse."""
        rng, steps = self.request.rng(number, 0), self.steps
        racers = min(policy.MOST_RACERS, self.racers, steps // (8 * policy.HEAT))
        best = self._race(self.run(start), racers, rng)
        steps -= 2 * racers * policy.HEAT
        if steps >= 4 * policy.TRIAL_STEPS and self.racers > 1:
            best = self._redraw(best, steps, rng)
        return best.advance()

    def _race(self, first: Run, count: int, rng: np.random.Generator) -> Run:
        """After each heat, the slower half drops out."""
        runs = [first, *(self.run(starts.random_start(self.criterion, self.request, rng)) for _ in range(count - 1))]
        while len(runs) > 1:
            for run in runs:
                if run.advance(policy.HEAT).stop_reason in ("interrupted", "exact"):
                    return min(runs, key=lambda run: run.score)
            runs = sorted(runs, key=lambda run: run.score)[: len(runs) // 2]
        return runs[0]

    def _redraw(self, best: Run, steps: int, rng: np.random.Generator) -> Run:
        failures = 0
        best.advance(policy.TRIAL_STEPS)
        while steps > 0 and failures < policy.PATIENCE and best.stop_reason in ("", "converged"):
            if len(best.history) + 2 * policy.TRIAL_STEPS > self.request.max_iter:
                break
            trial = self.run(starts.redrawn(self.criterion, self.request, best.step.factors, rng))
            trial.advance(policy.TRIAL_STEPS)
            steps -= len(trial.history)
            if trial.stop_reason == "interrupted":
                break
            failures += 1
            if trial.score < best.score:
                failures = failures if trial.score > (1 - policy.AGREEMENT) * best.score else 0
                best = trial.succeed(best)
        return best
