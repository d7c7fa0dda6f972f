"""Races of starts, on a problem of any kind."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..core.seams import Layout, Problem
from ..engines.resources import Resources
from ..solvers.driver import EXACT, Run, Solver, Stopping
from . import policy
from .policy import Effort
from .request import Request
from .solving import MakeSolver
from .starts import Start


def settled(request: Request, problem: Problem) -> Request:
    """The request as solvers take it: for the problem's scale, and with the prior decided."""
    prior = policy.wants_prior(request, problem.coverage)
    objective = dataclasses.replace(request.objective.for_scale(problem.scale), prior=prior)
    return request.but(objective=objective)


@dataclass(frozen=True)
class Search:
    """One solver on one problem, from any start. ``request`` is ``settled``."""

    problem: Problem
    request: Request
    resources: Resources
    make: MakeSolver

    @classmethod
    def inner(cls, problem: Problem, request: Request, resources: Resources, make: MakeSolver, most: int) -> Search:
        """For a small problem that this process solves by itself, and whose result is only a start."""
        request = request.without_prior().but(method=None, tol=None, max_iter=most)
        return cls(problem, request, dataclasses.replace(resources, layout=Layout()), make)

    def launch(self, start: Start, spent: int = 0) -> Run:
        """``spent`` is the iterations that led to this start."""
        request = self.request.but(max_iter=self.request.max_iter - spent) if spent else self.request
        stopping = Stopping(policy.tolerance(request), request.max_iter, self.problem.dtype)
        return Run(self.make(self.problem, start, request), stopping, self.resources)

    def sparing(self, ends: Callable[[list[float]], bool]) -> Search:
        """Its runs also end by a rule on the roots of their objectives so far, unless a tolerance was asked for."""

        def solver(problem: Problem, start: Start, request: Request) -> Solver:
            scores: list[float] = []
            with contextlib.closing(self.make(problem, start, request)) as steps:
                del start
                while not ends(scores):
                    try:
                        step = next(steps)
                    except StopIteration as end:
                        return end.value
                    scores = [] if step.settling else [*scores, math.sqrt(step.objective)]
                    yield step
            return "converged"

        return self if self.request.tol is not None else dataclasses.replace(self, make=solver)

    def follow(self, run: Run) -> Run:
        """Go on to the end from where a run under another objective or rule has stopped, if iterations are left."""
        if run.stop_reason == "interrupted" or len(run.history) >= self.request.max_iter:
            return run
        follower = self.launch(Start(run.step.factors, cold=False, sized=True), len(run.history)).advance()
        follower.history = run.history + follower.history
        return follower


class Race:
    """Gives each start a heat, and yields the runs that are to be finished.

    A thorough race yields every run that takes the lead. Those of fewer starts are the first of those of more.
    """

    def __init__(self, search: Search, starts: Iterable[Start], effort: Effort) -> None:
        self._search, self._starts, self._effort = search, starts, effort
        self.scores: list[float] = []  #: of each start, after its heat

    def __iter__(self) -> Iterator[Run]:
        effort, leader, record = self._effort, None, math.inf
        for start in itertools.islice(self._starts, effort.starts):
            run = self._search.launch(start)
            del start
            self.scores.append(run.advance(effort.heat).score)
            interrupted = run.stop_reason == "interrupted"
            if leader is None or (run.score < record and not (effort.thorough and self._ties(run, record))):
                leader, record = run, run.score
                if effort.thorough:
                    yield run
            del run
            if interrupted or (not effort.thorough and self._is_decided(leader)):
                break
        if not effort.thorough and leader is not None:
            yield leader

    def _ties(self, run: Run, record: float) -> bool:
        """A lead this small is not worth finishing, unless the run needs no finishing."""
        return self._effort.heat < math.inf and self._agree(run.score, record)

    def _is_decided(self, leader: Run) -> bool:
        return leader.stop_reason == "exact" or (bool(leader.stop_reason) and self.agreeing > 1)

    def _agree(self, a: float, b: float) -> bool:
        rounding = policy.ROUNDING * EXACT[self._search.problem.dtype.itemsize]
        return abs(a - b) <= policy.AGREEMENT * min(a, b) + rounding

    @property
    def agreeing(self) -> int:
        return sum(self._agree(score, min(self.scores)) for score in self.scores)

    def improved_to(self, score: float) -> None:
        """Credit the best start with what a rescue made of it."""
        self.scores[int(np.argmin(self.scores))] = score

    @property
    def details(self) -> dict[str, int]:
        return {"starts": len(self.scores), "agreeing": self.agreeing}


def best_of(runs: Iterable[Run]) -> Run:
    """Finish each in turn."""
    return min((run.advance() for run in runs), key=lambda run: run.score)
