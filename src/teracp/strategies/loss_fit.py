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
from . import loss_starts as starts
from . import policy_losses as policy
from .loss_search import Fitter, Search
from .outcome import Outcome
from .request import Request
from .solving import until_stopped

Watch = Callable[[Solver], Solver]


class Means(NamedTuple):
    """What memory allows."""

    multiplicative: bool
    blocks: bool  #: whether rows have whole Hessians
    searches: bool = False  #: whether a model of twice the rank can be held as well

    @property
    def method(self) -> str:
        return "multiplicative updates" if self.multiplicative else "L-BFGS"


def fit(
    problem: CellProblem,
    census: Census,
    means: Means,
    request: Request,
    resources: Resources,
    watch: Watch = lambda solver: solver,
    guess: Factors | None = None,
) -> Outcome:
    """``watch`` wraps each solver that runs on all the cells. ``guess`` takes the place of the first random start."""
    if not census.known:
        raise ValueError("every cell is missing or has weight zero, so there is nothing to fit")
    if not math.isfinite(census.norm2) or (census.nonzeros and not census.norm2):
        raise ValueError("the squares of the data are beyond float64: multiply or divide it by a constant")
    survey = Survey(census.norm2, 1.0, Coverage(census.counts, census.mean) if census.counts else None)
    loss = settings.first_guess(request.objective.loss, census)
    if not census.nonzeros and not request.shrinkage and loss.expected(np.zeros(1))[0] == 0:
        nothing = Outcome.zero(problem.shape, request.rank, problem.name, survey, deviance=0.0, null_deviance=0.0)
        return dataclasses.replace(nothing, loss=loss)
    with resources.monitor.phase("prepare"):
        criterion = settings.with_weak_priors(Criterion.of(problem, census, loss, request.objective.free), request)
        fitter, scout = _fitters(criterion, means, request, resources, watch)
    with resources.monitor.phase("solve"):
        try:
            criterion, run, scores = _best_run(fitter, scout, guess)
        except Stopped as stop:
            if not fitter.latest:
                raise
            criterion, run = fitter.latest[0]
            run.stop_reason, scores = str(stop), [run.score]
    del fitter, scout
    with resources.monitor.phase("error"):
        return _outcome(criterion, run, survey, means, scores, resources)


class _Scout(NamedTuple):
    """How a start is searched for."""

    steps: float  #: 0 for no search
    fitter: Fitter | None = None  #: a cheaper one than the fit's own


def _fitters(
    criterion: Criterion, means: Means, request: Request, resources: Resources, watch: Watch
) -> tuple[Fitter, _Scout]:
    problem, tol = criterion.problem, policy.tolerance(request, criterion, means.multiplicative)
    dtype = policy.precision(request, criterion.census, problem.shape)
    searches = means.searches and policy.may_search(request)
    if not means.multiplicative:
        chosen = Settings(request.objective.keep_sign, means.blocks, dtype)

        def descend(criterion: Criterion, start: Factors) -> Solver:
            return watch(until_stopped(quasi_newton(criterion, start, chosen, endless=request.tol == 0)))

        steps = policy.descents_searched(problem, isinstance(problem, ListedCells), request.rank) if searches else 0
        return Fitter(criterion, descend, tol, request, resources, latest=[]), _Scout(steps)

    from ..engines.cellwise.ratios import Nonzeros, SortedCells, thinned
    from ..engines.cellwise.stored import StoredCells
    from ..solvers.multiplicative import multiplicative

    assert isinstance(problem, ListedCells | StoredCells)
    whole: Nonzeros = problem if isinstance(problem, StoredCells) else SortedCells(problem, criterion.free, dtype)

    def sweep(under: Criterion, start: Factors) -> Solver:
        return watch(until_stopped(multiplicative(under, whole, start)))

    fitter = Fitter(criterion, sweep, tol, request, resources, latest=[] if whole is problem else None)
    count, cells = policy.sample_size(problem.shape, problem.entries), whole
    if not searches or (whole is problem and not count):
        return fitter, _Scout(0)
    if count:
        unit = criterion.census.total / count
        sample = problem.thinned(unit) if isinstance(problem, StoredCells) else thinned(problem, unit)
        # The whole's baseline serves the sample, whose values may lie outside the loss's domain.
        criterion = criterion.but(problem=sample, priors=(Pseudocounts(policy.SAMPLE_PRIOR * unit),))
        cells = SortedCells(sample, criterion.free, dtype)
    steps = policy.sweeps_searched(criterion.problem, request.rank, sampled=count > 0)
    scout = Fitter(criterion, lambda under, start: multiplicative(under, cells, start, False), tol, request, resources)
    return fitter, _Scout(steps, scout)


def _searched(fitter: Fitter, scout: _Scout, number: int, start: Factors | None = None) -> Factors:
    """The point from which start ``number`` sets out. It depends on no other, so more starts are never worse."""
    request, rng = fitter.request, fitter.request.rng(number)
    if scout.steps:
        return Search(scout.fitter or fitter, scout.steps, rng).best(start)
    return start or starts.first_point(fitter.criterion, request, number)


def _best_run(fitter: Fitter, scout: _Scout, start: Factors | None) -> tuple[Criterion, Run, list[float]]:
    """The first start settles the objective, which all the others then share."""
    request = fitter.request
    estimates = not request.objective.loss.settled
    if policy.is_thin(request, fitter.criterion.census) and not request.shrinkage:
        fitter, start = settings.with_chosen_prior(fitter, starts.first_point(fitter.criterion, request, 0))
    if estimates:
        fitter, start = settings.with_estimates(fitter, start or starts.first_point(fitter.criterion, request, 0))
    best = fitter.run(_searched(fitter, scout, 0, start))
    del start
    if estimates and best.stop_reason == "converged":
        loss = settings.estimate(fitter, best.step.factors)
        if not settings.are_alike(loss, fitter.criterion.loss):
            fitter, start = settings.with_estimates(fitter.under(fitter.criterion.but(loss=loss)), best.step.factors)
            best = fitter.run(start)
    scores = [best.score]
    for number in range(1, request.starts or 1):
        if fitter.resources.interrupted() or best.stop_reason == "passes":
            break
        try:
            run = fitter.run(_searched(fitter, scout, number))
        except Stopped:
            break
        scores.append(run.score)
        best = run if run.score < (1 - policy.TOL) * best.score else best
    return fitter.criterion, best, scores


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
    # The steps only went down. Where one seems to be below a later one, that is the rounding of float32.
    objectives = np.maximum.accumulate([criterion.absolute(record.objective) for record in history[::-1]])[::-1]
    least, constant, _ = criterion.baseline
    first = criterion.priors[0] if criterion.priors else None
    details: dict[str, Any] = {
        "objective": value,
        "objectives": objectives.tolist(),
        "deviance": criterion.loss.deviance_scale * max(loss - least, 0.0),
        "null_deviance": criterion.loss.deviance_scale * max(constant - least, 0.0),
        "shrinkage": first.strength if first and (first.centres or isinstance(first, Pseudocounts)) else None,
        "starts": len(scores),
        "agreeing": sum(score <= (1 + policy.AGREEMENT) * min(scores) + 1e-6 for score in scores),
    }
    reason = "interrupted" if resources.interrupted() else run.stop_reason
    objective, name = history[-1].objective, criterion.problem.name
    return Outcome(
        factors, error, objective, reason, means.method, name, survey, history, None, details, criterion.loss
    )
