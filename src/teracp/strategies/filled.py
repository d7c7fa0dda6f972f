"""The default for data in memory with gaps.

The gaps are filled with a guess, the result is compressed and solved as complete data is, and that model is a better
guess. The fit is then finished by damped steps on the known cells alone.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterable
from typing import cast

import numpy as np

from ..core.algebra import Factors, column_norms, least_loss
from ..core.seams import Coverage, Problem
from ..engines.dense.compress import Tucker, compress_filled, core_shape
from ..engines.dense.gaps import GapsProblem
from ..engines.resources import Resources
from ..solvers.damped import Pace, balanced, damped_steps, step_at
from ..solvers.driver import Run, Solver
from . import policy, solving
from .compressed import solve_compressed
from .outcome import Outcome
from .request import SUBSPACE, Request
from .search import Search, best_of
from .starts import Start, starting_point


def solve(problem: GapsProblem, request: Request, resources: Resources) -> Outcome:
    """Under a prior, least squares only leads the way."""
    with resources.monitor.phase("solve"):
        if request.objective.prior:
            objective = dataclasses.replace(request.objective, prior=False)
            plain = request.but(objective=objective, max_iter=policy.rough_steps(request))
            runs, details = _runs(problem, Search(problem, plain, resources, solving.guarded))
            finalists = [run.advance() for run in runs] if request.starts else [best_of(runs)]
            runs = map(Search(problem, request, resources, solving.alternating).follow, finalists)
        else:
            runs, details = _runs(problem, Search(problem, request, resources, solving.alternating))
        best = best_of(runs)
    return Outcome.of(problem, best, "auto (compressed start)", resources, **details)


def in_problem_units(problem: Problem, request: Request) -> Factors:
    """The given model, for data that was divided by its scale."""
    factors = [factor.astype(np.float64) for factor in request.given or ()]
    factors[request.objective.carrier] /= problem.scale
    return request.objective.feasible(factors)


def false_components(factors: Factors, known_energies: np.ndarray, coverage: Coverage) -> np.ndarray:
    """Which lie mostly in the gaps, where they have fitted the guesses. As a guess they would confirm themselves."""
    energies = np.prod([column_norms(factor) for factor in factors], axis=0) ** 2
    return known_energies < policy.FALSE_SHARE * coverage.share * energies


def without(factors: Factors, components: np.ndarray) -> Factors:
    return [factors[0] * ~components, *factors[1:]]


def _runs(problem: GapsProblem, by_rows: Search) -> tuple[Iterable[Run], dict[str, int]]:
    """Those that are to be finished. The first does not depend on the number of starts."""
    search = dataclasses.replace(by_rows, make=functools.partial(on_residual, by_rows=by_rows.make))
    request, resources, coverage = search.request, search.resources, cast(Coverage, problem.coverage)
    mean = [np.full((length, 1), 1.0 if mode else coverage.mean) for mode, length in enumerate(problem.shape)]
    variation = problem.norm2 - coverage.known * coverage.mean**2

    def compressed(guess: Factors) -> Tucker:
        sizes = core_shape(problem.shape, request.rank)
        return compress_filled(problem, guess, sizes, functools.partial(request.rng, SUBSPACE))

    def start_on(tucker: Tucker) -> tuple[Start, dict[str, int]]:
        (finalist,), race = solve_compressed(tucker, problem.scale, request.but(starts=None), resources)
        return Start(finalist.factors, cold=False), race.details

    if request.has_whole_start and problem.residual(given := in_problem_units(problem, request)) < variation:
        start, details = Start(given, cold=False), dict[str, int]()
    else:
        start, details = start_on(compressed(mean))
    best = search.launch(start).advance(policy.FILL_HEAT)
    latest, worth_another = best, False
    for fills in range(0 if request.has_start else policy.MOST_FILLS):
        spent, factors = len(best.history), latest.step.factors
        if latest.stop_reason not in ("", "converged") or spent >= request.max_iter:
            break
        false = false_components(factors, problem.known_energies(factors), coverage)
        if not fills:
            error2 = best.step.error**2 * problem.norm2
            worth_another = policy.fill_may_mislead(coverage, variation, error2, least_loss(factors))
        if not worth_another and not (false.any() and fills < policy.FALSE_FILLS):
            break
        start, details = start_on(compressed(without(factors, false)))
        latest = search.launch(start, spent).advance(policy.FILL_HEAT)
        worth_another = latest.score < (1 - policy.RECOMPRESS) * best.score
        best = latest.succeed(best) if latest.score < best.score else best
    if request.starts is None and problem.has_rows and policy.searches(request):
        count = policy.affordable_starts(problem.entries * request.rank**2, policy.DIRECT_STARTS)
        drawn = (by_rows.launch(starting_point(problem, request, number)) for number in range(count - 1))
        heats = (run.advance(policy.GAPS_HEAT - len(run.history)) for run in itertools.chain([best], drawn))
        return [min(heats, key=lambda run: run.score)], details
    if (request.starts or 1) == 1:
        return [best], {} if request.starts else details
    guess = best.step.factors
    (_, *others), race = solve_compressed(compressed(guess), problem.scale, request, resources, guess)
    return [best, *(search.launch(Start(other.factors, cold=False)) for other in others)], race.details


def on_residual(problem: Problem, start: Start, request: Request, by_rows: solving.MakeSolver) -> Solver:
    """Damped steps take the gaps to be evenly spread. Where they crawl, each row's own equations take over."""
    assert isinstance(problem, GapsProblem)
    objective, least_gain = request.objective, policy.UNTRIED_GAIN * policy.tolerance(request)
    pace = Pace(enough=lambda value, gain: gain < least_gain * value)
    if problem.has_rows:
        pace = pace._replace(patience=policy.PATIENCE)
        if policy.rows_are_cheap(problem.entries, request.rank):
            pace = pace._replace(too_stiff=0.0, patience=policy.SMALL_PATIENCE)
    factors = balanced(start.factors, objective, problem.layout, problem.dtype)
    slope = problem.slope(factors)
    yield step_at(problem, objective, factors, slope)._replace(measured=True)
    steps = damped_steps(problem, problem.slope, factors, slope, objective, pace, on_residual=True)
    del factors, slope
    ending = yield from steps
    return (
        (yield from by_rows(problem, Start(ending.factors, cold=False), request)) if ending.too_stiff else "converged"
    )
