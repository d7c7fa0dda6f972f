"""ALS that looks for the components of thin data, with each row held in check by a ridge.

The ridge is that of a Gaussian prior under which the components share the explained energy evenly, at the noise seen so
far. Unlike a learned prior it prunes nothing, and it vanishes as the fit becomes exact.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..core.algebra import Factors, hadamard
from ..core.seams import Problem
from ..objectives.objective import Objective
from ..objectives.update import Solve, Update
from .driver import Solver, Step
from .point import Point
from .relaxation import Relaxation

MOST_NOISE = 0.5  # of the data's energy: a random start explains none, and the ridge would be endless


@dataclass(frozen=True)
class _Guarded:
    rule: Update
    ridge: np.ndarray

    def solver(self, gram: np.ndarray, relax: float) -> Solve:
        return self.rule.solver(gram + self.ridge, relax)


def guarded_als(problem: Problem, start: Factors, objective: Objective) -> Solver:
    point = Point(problem, problem.engine(start), objective)
    del start
    rules = {mode: objective.rule(mode, point.dtype) for mode in point.free}
    relaxation, error2 = Relaxation(point.tracker.error2), point.tracker.error2
    while True:
        noise = min(error2 / problem.norm2, MOST_NOISE)
        for mode in point.free:
            others = hadamard(point.grams, skip=mode)
            cells = math.prod(float(length) for other, length in enumerate(problem.shape) if other != mode)
            ridge = np.diag(others.diagonal() * (len(others) * noise / (1 - noise) / cells))
            point.solve(mode, others, _Guarded(rules[mode], ridge), relaxation.factor)
        error2, _ = point.end_sweep()
        relaxation.observe(error2)
        yield Step(point.factors, math.sqrt(error2 / problem.norm2), error2 / problem.norm2)
