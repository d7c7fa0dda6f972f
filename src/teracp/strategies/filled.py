"""The default for data in memory with gaps.

The gaps are filled with a guess, the result is compressed and solved as complete data is, and that model is a better
guess. The fit is then finished by damped steps on the known cells alone.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from typing import cast

import numpy as np

from ..core.algebra import Factors, column_norms, least_loss
from ..core.seams import Coverage, Problem
from ..engines.dense.compress import compress_filled, core_shape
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
    by_rows = Search(problem, request, resources, solving.alternating)
    rough = request.without_prior().but(max_iter=policy.rough_steps(request))
    filling = _Filling(
        problem, Search(problem, rough, resources, solving.guarded) if request.objective.prior else by_rows
    )
    with resources.monitor.phase("solve"):
        runs = filling.finalists()
        if request.objective.prior:
            runs = [by_rows.follow(run.advance()) for run in runs]
        best = best_of(runs)
    return Outcome.of(problem, best, "auto (compressed start)", resources, **filling.details)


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


class _Filling:
    """The search for runs that are worth finishing. ``by_rows`` takes over from damped steps that crawl."""

    def __init__(self, problem: GapsProblem, by_rows: Search) -> None:
        self._problem, self._by_rows, self._request = problem, by_rows, by_rows.request
        self._search = dataclasses.replace(by_rows, make=functools.partial(on_residual, by_rows=by_rows.make))
        self._coverage = coverage = cast(Coverage, problem.coverage)
        self._variation2 = problem.norm2 - coverage.known * coverage.mean**2
        self.details: dict[str, int] = {}

    def finalists(self) -> list[Run]:
        """The first does not depend on the number of starts."""
        request = self._request
        best = self._search.launch(self._first_start()).advance(policy.FILL_HEAT)
        if not request.has_start:
            best = self._refilled(best)
        if request.starts is None:
            return [self._against_random(best) if self._problem.has_rows and policy.searches(request) else best]
        if request.starts == 1:
            self.details = {}
            return [best]
        _, *others = self._starts(best.step.factors, request, warm=best.step.factors)
        return [best, *map(self._search.launch, others)]

    def _starts(self, guess: Factors, request: Request, warm: Factors | None = None) -> list[Start]:
        """From a compressed copy with ``guess`` in its gaps."""
        problem, rng = self._problem, functools.partial(request.rng, SUBSPACE)
        tucker = compress_filled(problem, guess, core_shape(problem.shape, request.rank), rng)
        finalists, race = solve_compressed(tucker, problem.scale, request, self._search.resources, warm)
        self.details = race.details
        return [Start(finalist.factors, cold=False) for finalist in finalists]

    def _one_start(self, guess: Factors) -> Start:
        return self._starts(guess, self._request.but(starts=None))[0]

    def _first_start(self) -> Start:
        """The given model if it is a better guess than the mean."""
        problem = self._problem
        if self._request.has_whole_start:
            given = in_problem_units(problem, self._request)
            if problem.residual(given) < self._variation2:
                return Start(given, cold=False)
        mean = [np.ones((length, 1)) for length in problem.shape]
        mean[0] *= self._coverage.mean
        return self._one_start(mean)

    def _refilled(self, best: Run) -> Run:
        """Guess again from the latest model, while that gains or the model has a false component."""
        problem, latest = self._problem, best
        error2, weakest2 = best.step.error**2 * problem.norm2, least_loss(best.step.factors)
        worth_another = policy.fill_may_mislead(self._coverage, self._variation2, error2, weakest2)
        for fills in range(policy.MOST_FILLS):
            spent, factors = len(best.history), latest.step.factors
            if latest.stop_reason not in ("", "converged") or spent >= self._request.max_iter:
                break
            false = false_components(factors, problem.known_energies(factors), self._coverage)
            if not worth_another and not (false.any() and fills < policy.FALSE_FILLS):
                break
            latest = self._search.launch(self._one_start(without(factors, false)), spent).advance(policy.FILL_HEAT)
            worth_another = latest.score < (1 - policy.RECOMPRESS) * best.score
            if latest.score < best.score:
                best = latest.succeed(best)
        return best

    def _against_random(self, filled: Run) -> Run:
        """Clustered gaps mislead every guess, so where it is cheap random starts get a heat too."""
        problem, request = self._problem, self._request
        count = policy.affordable_starts(problem.entries * request.rank**2, policy.DIRECT_STARTS)
        drawn = (self._by_rows.launch(starting_point(problem, request, number)) for number in range(count - 1))
        heats = (run.advance(policy.GAPS_HEAT - len(run.history)) for run in itertools.chain([filled], drawn))
        return min(heats, key=lambda run: run.score)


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
    if not ending.too_stiff:
        return "converged"
    return (yield from by_rows(problem, Start(ending.factors, cold=False), request))
