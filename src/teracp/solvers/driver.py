"""The one driver: it owns stopping, history, progress and interruption. Solvers only take steps."""

from __future__ import annotations

import itertools
import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from ..core.algebra import Factors
from ..core.prior import Prior
from ..engines.resources import Resources

WINDOW = 3  # iterations over which progress is judged
STALL = 6  # iterations without a new best, after which only rounding is moving the point
NEGLIGIBLE = 1e-3  # of the tolerance: a gain that is small even if it is growing

#: By the bytes of the data's numbers: the relative error that rounding alone explains, and the one that it
#: explains where components differ widely in size or nearly cancel, so that a solver stalls sooner.
EXACT, NEARLY_EXACT = {4: 5e-7, 8: 5e-15}, {4: 2e-6, 8: 1e-9}


class Step(NamedTuple):
    """A point that a solver has reached. It may overwrite the factors in its next step."""

    factors: Factors
    error: float  #: |X - M| / |X| over the known cells
    objective: float  #: what is minimised, over |X|^2. It is never negative
    measured: bool = False  #: whether the error comes from the residual itself, and so needs no second look
    settling: bool = False  #: whether the solver is not yet minimising the objective, so that its gains mean nothing
    prior: Prior | None = None


#: A solver yields accepted steps. It may return a stop reason when it can do no more.
Solver = Generator[Step, None, str]


class Stopping(NamedTuple):
    tol: float  #: 0 never stops early
    max_iter: int
    dtype: np.dtype

    def verdict(self, error: float, scores: list[float], iterations: int) -> str:
        """Why to stop, if at all. ``scores`` are the roots of the objectives since the solver settled."""
        if self.tol and max(error, *scores[-1:], 0) <= EXACT[self.dtype.itemsize]:
            return "exact"
        if self.tol and (self._slowed(scores) or self._stalled(scores)):
            return self.name_for("converged", error)
        return "max_iter" if iterations >= self.max_iter else ""

    def name_for(self, reason: str, error: float) -> str:
        return "exact" if reason == "converged" and error <= NEARLY_EXACT[self.dtype.itemsize] else reason

    def _slowed(self, scores: list[float]) -> bool:
        if len(scores) <= WINDOW or not scores[-1]:
            return False
        gains = [abs(before - after) / scores[-1] for before, after in itertools.pairwise(scores[-WINDOW - 1 :])]
        # Small gains that grow are the end of a swamp, and no convergence.
        return max(gains) < self.tol and (gains[-1] <= gains[0] or gains[-1] < NEGLIGIBLE * self.tol)

    def _stalled(self, scores: list[float]) -> bool:
        return len(scores) > 2 * STALL and min(scores[-STALL:]) >= min(scores[-2 * STALL : -STALL])


class Record(NamedTuple):
    """One iteration."""

    error: float
    objective: float
    seconds: float


class Run:
    """One solver on its way, which can be advanced a few steps at a time."""

    def __init__(self, solver: Solver, stopping: Stopping, resources: Resources) -> None:
        self._solver, self._stopping, self._resources = solver, stopping, resources
        self._scores: list[float] = []
        self.step = Step([], math.inf, math.inf)  #: the last
        self.history: list[Record] = []
        self.stop_reason = ""

    @property
    def score(self) -> float:
        """What runs are compared by. For plain least squares it is the relative error."""
        return math.sqrt(self.step.objective)

    def advance(self, steps: float = math.inf) -> Run:
        """Steps in which the solver is settling do not count."""
        if self.stop_reason:
            return self
        until = len(self._scores) + steps
        while not self.stop_reason and len(self._scores) < until:
            self.stop_reason = self._take_step()
        if self.stop_reason:  # the factors may be views of all the engine's memory
            self._solver.close()
            self.step = self.step._replace(factors=[factor.copy() for factor in self.step.factors])
        return self

    def _take_step(self) -> str:
        try:
            self.step = step = next(self._solver)
        except StopIteration as end:
            return self._stopping.name_for(end.value, self.step.error)
        monitor = self._resources.monitor
        self.history.append(Record(step.error, step.objective, monitor.elapsed()))
        monitor.progress.step(len(self.history), step.error)
        if step.settling:
            self._scores.clear()
        else:
            self._scores.append(self.score)
        if self._resources.interrupted():
            return "interrupted"
        return self._stopping.verdict(step.error, self._scores, len(self.history))

    def succeed(self, other: Run) -> Run:
        """Take over from a run that this one has beaten: the history is of the best point so far."""
        self.history = other.history + [record for record in self.history if record.objective < other.step.objective]
        self._stopping = other._stopping
        self.stop_reason = self.stop_reason or self._stopping.verdict(self.step.error, [], len(self.history))
        return self
