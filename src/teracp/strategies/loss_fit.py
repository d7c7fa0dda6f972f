"""A fit under any loss, once the data is behind the seam of cells."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core.algebra import Factors
from ..core.seams import Coverage, Survey
from ..engines.cellwise.listed import ListedCells
from ..engines.cellwise.seam import CellProblem, Census
from ..engines.resources import Resources
from ..engines.streamed.scan import Stopped
from ..objectives.criterion import Criterion
from ..objectives.shrinkage import Pseudocounts
from ..solvers.driver import Run, Solver
from ..solvers.quasi_newton import Settings, quasi_newton
from . import loss_settings as settings
from . import policy_losses as policy
from .loss_search import LossSearch
from .outcome import Outcome
from .request import Request


class Means(NamedTuple):
    """What memory allows."""

    multiplicative: bool
    blocks: bool  #: whether rows have whole Hessians
    racers: int  #: runs that can be held at once
    streamed: bool = False

    @property
    def method(self) -> str:
        return "multiplicative updates" if self.multiplicative else "L-BFGS"


def fit(problem: CellProblem, census: Census, means: Means, request: Request, resources: Resources) -> Outcome:
    if not census.known:
        raise ValueError("every cell is missing or has weight zero, so there is nothing to fit")
    if not math.isfinite(census.norm2) or (census.nonzeros and not census.norm2):
        raise ValueError("the squares of the data are beyond float64: multiply or divide it by a constant")
    survey = Survey(census.norm2, 1.0, Coverage(census.counts, census.mean) if census.counts else None)
    loss = settings.first_guess(request.objective.loss, census)
    if not census.nonzeros and loss.expected(np.zeros(1))[0] == 0:
        nothing = Outcome.zero(problem.shape, request.rank, problem.name, survey, deviance=0.0, null_deviance=0.0)
        return dataclasses.replace(nothing, loss=loss)
    with resources.monitor.phase("prepare"):
        criterion = settings.with_weak_priors(Criterion.of(problem, census, loss, request.objective.free), request)
        search = _search(criterion, means, request, resources)
    with resources.monitor.phase("solve"):
        search, run, scores = _best_run(search)
    with resources.monitor.phase("error"):
        return _outcome(search.criterion, run, survey, means, scores, resources)


def _search(criterion: Criterion, means: Means, request: Request, resources: Resources) -> LossSearch:
    problem = criterion.problem
    dtype = policy.precision(request, criterion.census, problem.shape)
    solver: Callable[[Criterion, Factors], Solver]
    if means.multiplicative:
        from ..engines.cellwise.ratios import SortedCells
        from ..solvers.multiplicative import multiplicative

        assert isinstance(problem, ListedCells)
        kind, cells = "multiplicative", SortedCells(problem, criterion.free, dtype)

        def solver(criterion: Criterion, start: Factors) -> Solver:
            return multiplicative(criterion, cells, start)
    else:
        kind = "listed" if isinstance(problem, ListedCells) else "dense"
        chosen = Settings(request.objective.keep_sign, means.blocks, dtype)

        def solver(criterion: Criterion, start: Factors) -> Solver:
            return _until_stopped(quasi_newton(criterion, start, chosen, endless=request.tol == 0))

    steps = policy.search_steps(request, policy.step_seconds(problem.entries, problem.shape, request.rank, kind))
    return LossSearch(criterion, request, resources, solver, 0 if means.streamed else steps, means.racers)


def _until_stopped(solver: Solver) -> Solver:
    """A scanner may end a pass early. Before the first step there is no model to hand back."""
    yield next(solver)
    try:
        return (yield from solver)
    except Stopped as stop:
        return str(stop)


def _best_run(search: LossSearch) -> tuple[LossSearch, Run, list[float]]:
    """The first start settles the objective, which all the others then share."""
    request, start = search.request, search.first_point(0)
    estimates = not request.objective.loss.settled
    if thin := policy.is_thin(request, search.criterion.census) and not request.shrinkage:
        search, start = settings.with_chosen_prior(search, start)
    if estimates:
        search, start = settings.with_estimates(search, start)
    best = search.run(start).advance() if thin else search.best_from(start, 0)
    del start
    if estimates and best.stop_reason == "converged":
        loss = settings.estimate(search, best.step.factors)
        if not settings.are_alike(loss, search.criterion.loss):
            search, start = settings.with_estimates(search.under(search.criterion.but(loss=loss)), best.step.factors)
            best = search.run(start).advance()
    scores = [best.score]
    for number in range(1, request.starts or 1):
        if search.resources.interrupted() or best.stop_reason == "passes":
            break
        try:
            run = search.best_from(search.first_point(number), number)
        except Stopped:
            break
        scores.append(run.score)
        best = run if run.score < (1 - policy.TOL) * best.score else best
    return search, best, scores


def _outcome(
    criterion: Criterion, run: Run, survey: Survey, means: Means, scores: list[float], resources: Resources
) -> Outcome:
    """With the loss and the error measured anew, in float64."""
    factors = [factor.astype(float) for factor in run.step.factors]
    try:
        reading = criterion.at(factors, careful=True)
        value, loss, error = reading.value, reading.loss, reading.error
    except Stopped:
        value, error = criterion.absolute(run.step.objective), run.step.error
        loss = value - sum(prior.at(mode, factors[mode]).value for prior in criterion.priors for mode in criterion.free)
    history = [*run.history[:-1], run.history[-1]._replace(error=error, objective=criterion.relative(value))]
    least, constant, _ = criterion.baseline
    first = criterion.priors[0] if criterion.priors else None
    details: dict[str, Any] = {
        "objective": value,
        "objectives": [criterion.absolute(record.objective) for record in history],
        "deviance": criterion.loss.deviance_scale * max(loss - least, 0.0),
        "null_deviance": criterion.loss.deviance_scale * max(constant - least, 0.0),
        "shrinkage": first.strength if first and first.centres or isinstance(first, Pseudocounts) else None,
        "starts": len(scores),
        "agreeing": sum(score <= (1 + policy.AGREEMENT) * min(scores) + 1e-6 for score in scores),
    }
    reason = "interrupted" if resources.interrupted() else run.stop_reason
    objective, name = history[-1].objective, criterion.problem.name
    return Outcome(
        factors, error, objective, reason, means.method, name, survey, history, None, details, criterion.loss
    )
