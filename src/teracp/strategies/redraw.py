"""Leaving a poor optimum, by short tries from starts that the best model so far suggests.

In sparse or incomplete data two components often share one cluster, or one settles on a handful of cells,
while a real component is missed. One that is drawn afresh is fitted to what the others leave, and so finds it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.algebra import Factors, gram, hadamard, times
from ..core.seams import Problem, Rows
from ..machine.arrays import host
from ..solvers.driver import Run
from . import policy
from .policy import Rescue
from .request import REDRAW
from .search import Search
from .starts import Start, random_factors

SAME_COMPONENT = 4  # failed tries after which the next weakest is redrawn instead
SHIFT = 1e-10  # of a Gram matrix's diagonal, since two components may be the same


def redraw_weakest(search: Search, best: Run, rescue: Rescue | None) -> Run:
    """Finish a run, and then replace the component that explains least, for as long as that pays."""
    best.advance()
    failures = 0
    for number in range(rescue.most if rescue else 0):
        assert rescue is not None
        spent = len(best.history)
        if failures == rescue.tries or best.stop_reason != "converged" or spent >= search.request.max_iter:
            break
        if search.problem.coverage is None and not policy.redraw_may_pay(best.step.error, search.request.rank):
            break
        run = search.launch(_redrawn(search, best.step.factors, number, failures), spent).advance(rescue.sweeps)
        if run.score < (1 - policy.GAIN) * best.score:
            best, failures = run.succeed(best).advance(), 0
        else:
            failures += 1
        if run.stop_reason == "interrupted":
            break
        del run  # frees its engine before the next is made
    return best


def _redrawn(search: Search, factors: Factors, number: int, failures: int) -> Start:
    """Some tries look where the residual is largest: fewer with gaps, where one slice tells little."""
    problem, request = search.problem, search.request
    weakest = int(np.argsort(_worth(problem, factors))[failures // SAME_COMPONENT % request.rank])
    start = [host(factor).copy() for factor in factors]
    fresh = random_factors(problem, request, 1, REDRAW, number if problem.coverage else number // 2)
    first, *_, last = problem.order
    aimed = failures % (2 if problem.coverage is None else SAME_COMPONENT) == 1
    if aimed and (residuals := _slice_residuals(problem, factors, last)) is not None:
        fresh[last][:, 0] = residuals == problem.layout.max(float(residuals.max(initial=-np.inf)))
    for factor, column in zip(start, fresh):
        factor[:, weakest] = column[:, 0] / np.sqrt(problem.layout.sum(float(np.square(column).sum())))
    start[first][:, weakest] = 0  # so the others are undisturbed until it is solved for
    return Start(start, cold=bool(request.objective.penalised))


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
        grams = _grams(problem, factors)
        others = (hadamard(grams, skip=mode) for mode in range(len(grams)))
        inverses = (np.linalg.inv(h + np.diag(SHIFT * h.diagonal() + 1e-300)) for h in others)
        return np.min([own.diagonal() / inverse.diagonal() for own, inverse in zip(grams, inverses)], axis=0)
    mode = problem.order[0]

    def energies(rows: Rows, _: np.ndarray, grams: Any) -> np.ndarray:
        return host(np.einsum("ir,irr->r", np.square(factors[mode][rows], dtype=float), grams))

    sums = problem.engine(factors).equations(mode, energies)
    return problem.layout.sum(sum(sums, np.zeros(factors[mode].shape[1])))
