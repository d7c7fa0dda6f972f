"""Leaving a poor optimum, by short tries from starts that the best model so far suggests.

In sparse or incomplete data two components often share one cluster, or one settles on a handful of cells,
while a real component is missed. One that is drawn afresh is fitted to what the others leave, and so finds it.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..core import narrowing
from ..core.algebra import Factors, gram, hadamard, least_loss_of, times
from ..core.seams import Problem, Rows
from ..engines.streamed.scanning import Stopped
from ..machine.arrays import host
from ..solvers.driver import Run
from . import policy
from .policy import Rescue
from .request import REDRAW
from .search import Search
from .starts import Start, random_factors

SAME_COMPONENT = 4  # failed tries after which the next weakest is redrawn instead


class _Try(NamedTuple):
    components: list[int]
    aimed: bool  #: at the slice with the largest residual, and else drawn from everywhere


def redraw_weakest(search: Search, best: Run, rescue: Rescue | None) -> Run:
    """Finish a run, and then replace the components that explain least, for as long as that pays."""
    best.advance()
    if rescue is None:
        return best
    tries: list[_Try] | None = None  # those that are left for the best run
    for number in range(rescue.most):
        spent = len(best.history)
        if tries == [] or best.stop_reason != "converged" or spent >= search.request.max_iter:
            break
        if search.problem.coverage is None and not policy.redraw_may_pay(best.step.error, search.request.rank):
            break
        tries = tries or _tries(search.problem, best.step.factors, rescue.tries)
        try:
            run = search.launch(_redrawn(search, best.step.factors, tries.pop(0), number), spent).advance(rescue.sweeps)
        except Stopped:  # out of core, by Ctrl-C or for want of passes
            break
        goal = (1 - policy.GAIN) * best.score
        while not run.stop_reason and policy.may_catch_up([math.sqrt(r.objective) for r in run.history], goal):
            run.advance(1)
        if run.score < goal:
            best, tries = run.succeed(best).advance(), None
        if run.stop_reason == "interrupted":
            break
        del run  # frees its engine before the next is made
    return best


def _tries(problem: Problem, factors: Factors, count: int) -> list[_Try]:
    """The weakest components, and then those that are tangled: three may hold two clusters, and none be spare."""
    worth = _worth(problem, factors)
    weakest = np.argsort(worth).tolist()
    tries = [_Try([weakest[n // SAME_COMPONENT % len(weakest)]], n % SAME_COMPONENT == 1) for n in range(count)]
    if problem.coverage is None:
        tangled = narrowing.tangled(np.array(_grams(problem, factors)))
        tries += [_Try(tangled, aimed=True)] if len(tangled) > 1 else []
    return tries


def _redrawn(search: Search, factors: Factors, attempt: _Try, number: int) -> Start:
    """Several components are all taken out, and come back one by one, each to what the others then leave."""
    factors = [host(factor).copy() for factor in factors]
    *earlier, last = attempt.components
    for factor in factors if earlier else ():
        factor[:, attempt.components] = 0
    for component in earlier:
        run = search.launch(_with_new(search, factors, component, attempt.aimed, number)).advance(policy.SWEEPS)
        factors = [host(factor).copy() for factor in run.step.factors]
        del run
    return _with_new(search, factors, last, attempt.aimed, number)


def _with_new(search: Search, start: Factors, component: int, aimed: bool, number: int) -> Start:
    problem, request = search.problem, search.request
    fresh = random_factors(problem, request, 1, REDRAW, number)
    first, *_, last = problem.order
    if aimed and (residuals := _slice_residuals(problem, start, last)) is not None:
        fresh[last][:, 0] = residuals == problem.layout.max(float(residuals.max(initial=-np.inf)))
    for factor, column in zip(start, fresh):
        factor[:, component] = column[:, 0] / np.sqrt(problem.layout.sum(float(np.square(column).sum())))
    start[first][:, component] = 0  # so the others are undisturbed until it is solved for
    return Start(start, cold=bool(request.objective.penalised))


def hides_nothing(problem: Problem, run: Run) -> bool:
    """For data with gaps: whether the residual is too small to hold a component like the weakest that the run has."""
    assert problem.coverage is not None
    factors = run.step.factors
    weakest2 = min(problem.coverage.share * least_loss_of(_grams(problem, factors)), _worth(problem, factors).min())
    return bool(problem.layout.agree(run.step.error**2 * problem.norm2 < weakest2))


def _grams(problem: Problem, factors: Factors) -> Factors:
    return [problem.layout.sum(host(gram(factor))) for factor in factors]


def _slice_residuals(problem: Problem, factors: Factors, mode: int) -> np.ndarray | None:
    """The squared error in the slice of each of this process's rows."""
    residuals = problem.slice_squares(mode)
    if residuals is None:
        return None
    shared, factor = hadamard(_grams(problem, factors), skip=mode), host(factors[mode])

    def subtract(rows: Rows, rhs: np.ndarray, own: np.ndarray | None) -> None:
        some = host(rows)
        model = times(factor[some], shared if own is None else host(own))
        residuals[some] += np.einsum("ir,ir->i", factor[some], model - 2 * host(rhs))

    problem.engine(factors).equations(mode, subtract)
    return residuals


def _worth(problem: Problem, factors: Factors) -> np.ndarray:
    """What the squared error would gain without each component.

    For complete data, one mode's other columns may make up for it. With gaps, it is its own squared norm.
    """
    if problem.coverage is None:
        return narrowing.worth(np.array(_grams(problem, factors))).min(axis=0)
    mode = problem.order[0]

    def energies(rows: Rows, _: np.ndarray, grams: Any) -> np.ndarray:
        return host(np.einsum("ir,irr->r", np.square(factors[mode][rows], dtype=float), grams))

    sums = problem.engine(factors).equations(mode, energies)
    return problem.layout.sum(sum(sums, np.zeros(factors[mode].shape[1])))
