"""Where a fit under a prior starts."""

from __future__ import annotations

import math

import numpy as np

from ..core.algebra import Factors
from ..core.prior import Prior
from ..core.seams import Problem
from ..machine.arrays import host
from ..objectives.objective import Objective
from ..objectives.prior import Gaussian
from ..solvers.bayes import Beliefs, Sweep
from ..solvers.point import Point
from . import policy
from .request import Request
from .starts import Start

LEAST_VARIANCE = 1e-6  # of the known cells, over their mean square, since they may all be equal


def beliefs(problem: Problem, start: Start, request: Request) -> Beliefs:
    objective = request.objective
    if objective.held is not None:
        return _held(problem, start.factors, objective, objective.held)
    if start.cold:
        return _wide(problem, start.factors, objective, policy.settling(request, problem.coverage, start.number))
    return _around(problem, start.factors, objective)


def _known(problem: Problem) -> int:
    return problem.coverage.known if problem.coverage else math.prod(problem.shape)


def _column_moments(problem: Problem, factors: Factors, mode: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns' means and mean squares."""
    factor = factors[mode].astype(np.float64, copy=False)
    means, squares = problem.layout.sum(np.stack([factor.sum(axis=0), np.square(factor).sum(axis=0)]))
    return means / problem.shape[mode], squares / problem.shape[mode]


def _wide(problem: Problem, drawn: Factors, objective: Objective, settling: list[Sweep]) -> Beliefs:
    """Entries near one level, at which the components together have the data's size, under a wide prior."""
    rank, free = drawn[0].shape[1], objective.free
    square, mean = problem.norm2 / _known(problem), problem.coverage.mean if problem.coverage else 0.0
    variance = max(square - mean**2, LEAST_VARIANCE * square)
    fixed = math.prod((_column_moments(problem, drawn, mode)[1] for mode in objective.fixed), start=np.ones(rank))
    fixed = np.where(fixed > 0, fixed, 1.0)
    energy = (mean / rank) ** 2 + variance / rank
    level = (energy / fixed) ** (0.5 / len(free))
    spread = np.sqrt(((energy + variance / rank) / fixed) ** (1 / len(free)) - level**2)
    factors, priors = list(drawn), {}
    for mode in free:
        means, squares = _column_moments(problem, drawn, mode)
        deviations = np.sqrt((squares - means**2).clip(min=LEAST_VARIANCE * squares.max()))
        factors[mode] = np.abs(level + policy.JITTER * spread * (drawn[mode] - means) / deviations)
        priors[mode] = Gaussian(level, np.diag((policy.WIDTH * spread) ** 2))
    return Beliefs(factors, priors, variance, settling)


def _around(problem: Problem, given: Factors, objective: Objective) -> Beliefs:
    """A model that already fits: its rows are their own prior, and its residual is the noise."""
    factors = [host(factor).copy() for factor in Point(problem, problem.engine(given), objective).factors]
    priors = {}
    for mode in objective.free:
        means, squares = _column_moments(problem, factors, mode)
        priors[mode] = Gaussian(means, np.diag(squares))
    return Beliefs(factors, priors, problem.residual(factors) / _known(problem))


def _held(problem: Problem, given: Factors, objective: Objective, prior: Prior) -> Beliefs:
    """New rows of one mode, under the prior of an earlier fit."""
    (mode,), unit = objective.free, 1 / problem.scale
    gaussian = Gaussian(prior.means[mode] * unit, prior.covariances[mode] * unit * unit)
    factors, variances = list(given), list(prior.variances)
    factors[mode], variances[mode] = np.zeros_like(given[mode]) + gaussian.mean, np.zeros_like(given[mode])
    return Beliefs(factors, {mode: gaussian}, (prior.noise * unit) ** 2, (), Sweep(learning=False), variances)
