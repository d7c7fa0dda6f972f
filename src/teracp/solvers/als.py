"""Alternating least squares."""

from __future__ import annotations

import math

from ..core.algebra import Factors, hadamard
from ..core.seams import Problem
from ..objectives.objective import Objective
from .driver import Solver, Step
from .point import Point
from .relaxation import Relaxation


def als(problem: Problem, start: Factors, objective: Objective, accelerate: bool = True, sized: bool = False) -> Solver:
    """Sweep over the free modes, solving for one factor while the others are held.

    With ``accelerate``, each move is stretched by a factor in [1, 2). The objective is a convex
    quadratic in the factor that moves, so no such move can raise it. A start that is not ``sized`` is first scaled to
    the data, which takes an MTTKRP.
    """
    engine = problem.engine(start)
    del start  # before the engine's first products take their memory
    point = Point(problem, engine, objective, sized)
    relaxation = Relaxation(point.tracker.error2)
    while True:
        for mode in point.free:
            others = hadamard(point.grams, skip=mode)
            point.solve(mode, others, point.rule(mode), relaxation.factor)
        error2, penalty = point.end_sweep()
        if accelerate:
            relaxation.observe(error2 + penalty)
        error = math.sqrt(error2 / problem.norm2)
        yield Step(point.factors, error, (error2 + penalty) / problem.norm2, point.is_measured())
