"""Which solver takes the steps, or which follow each other."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable

from ..core.algebra import Factors
from ..core.seams import Problem
from ..engines.streamed.scanning import Stopped
from ..machine.arrays import host
from ..objectives.objective import Objective
from ..solvers.als import als
from ..solvers.bayes import variational_bayes
from ..solvers.damped import Pace, balanced, damped_steps, slopes_of
from ..solvers.driver import Solver
from ..solvers.easing import eased
from ..solvers.guarded import guarded_als
from . import policy
from .beliefs import beliefs
from .methods import ALS, GaussNewton
from .request import Request
from .starts import Start

MakeSolver = Callable[[Problem, Start, Request], Solver]


def is_textbook(request: Request) -> bool:
    return isinstance(request.method, ALS) and not request.method.accelerate


def alternating(problem: Problem, start: Start, request: Request) -> Solver:
    """One mode at a time, under whatever the objective holds."""
    objective, accelerate, sized = request.objective, not is_textbook(request), start.sized
    if objective.prior:
        return variational_bayes(problem, beliefs(problem, start, request), objective, accelerate)

    def solve(factors: Factors, objective: Objective) -> Solver:
        return als(problem, factors, objective, accelerate, sized)

    if start.cold and accelerate and objective.penalised and (sweeps := policy.easing_sweeps(request)):
        return eased(solve, start.factors, objective, policy.EASING, sweeps)
    if start.cold and accelerate and problem.coverage and not objective.penalised and len(objective.free) > 1:
        return _guarded_at_first(problem, start, request)
    return solve(start.factors, objective)


def _guarded_at_first(problem: Problem, start: Start, request: Request) -> Solver:
    """A random start may put a component in the gaps, where nothing would move it."""
    factors = start.factors
    with contextlib.closing(guarded(problem, start, request)) as steps:
        for step in itertools.islice(steps, policy.guarded_sweeps(request)):
            yield step._replace(settling=True)
            factors = step.factors
    factors = [host(factor) for factor in factors]
    return (yield from als(problem, factors, request.objective))


def guarded(problem: Problem, start: Start, request: Request) -> Solver:
    return guarded_als(problem, start.factors, request.objective)


def newton(problem: Problem, start: Start, request: Request, sweeps: int = 1) -> Solver:
    """Gauss-Newton, once ALS has had ``sweeps`` and has slowed. One sweep gives a start its scale."""
    errors = [math.inf, math.inf]
    with contextlib.closing(als(problem, start.factors, request.objective)) as warm_up:
        for step in warm_up:
            yield step
            errors.append(step.error)
            slowed = errors[-2] - errors[-1] > policy.SLOWED * (errors[-3] - errors[-2])
            if sweeps == 1 or (len(errors) - 2 >= sweeps and slowed):
                break
    factors = balanced(step.factors, request.objective, problem.layout, problem.dtype)
    del step
    slope_at = slopes_of(problem, factors)
    yield from damped_steps(problem, slope_at, factors, slope_at(factors), request.objective, Pace())
    return "converged"


def fastest(problem: Problem, start: Start, request: Request) -> Solver:
    """ALS for its cheap early progress, and then Gauss-Newton, which does not crawl through swamps."""
    plain = not (request.objective.restrictions or request.objective.prior or problem.coverage)
    if plain and policy.newton_pays(len(problem.shape), request.rank, problem.entries):
        return newton(problem, start, request, policy.WARM_UP)
    return alternating(problem, start, request)


def until_stopped(solver: Solver) -> Solver:
    """A scanner may end a pass early. Before the first step there is no model to hand back."""
    yield next(solver)
    try:
        return (yield from solver)
    except Stopped as stop:
        return str(stop)


def named(request: Request) -> tuple[MakeSolver, str]:
    """The solver of ``method``, or ALS, and its name."""
    return (newton, "Gauss-Newton") if isinstance(request.method, GaussNewton) else (alternating, "ALS")
