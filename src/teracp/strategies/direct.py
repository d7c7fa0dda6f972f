"""Starts and rescues on the data itself, with no compressed copy."""

from __future__ import annotations

import math

from ..solvers.driver import Run
from . import policy, solving, widening
from .outcome import Outcome
from .redraw import hides_nothing, redraw_weakest
from .search import Race, Search, best_of
from .starts import starting_points


def solve(search: Search, method: str, sparse: bool) -> Outcome:
    problem, request = search.problem, search.request
    effort = policy.effort(request, policy.direct_starts(request, problem.coverage, _sweep_cost(search)))
    with search.resources.monitor.phase("solve"):
        best, details = best_run(search, effort, sparse)
    return Outcome.of(problem, best, method, search.resources, **details)


def best_run(search: Search, effort: policy.Effort, sparse: bool) -> tuple[Run, dict[str, int]]:
    problem, request, cost = search.problem, search.request, _sweep_cost(search)
    if sparse and request.method is None and not problem.coverage and policy.widens(request):
        race = Race(widening.rough(search), starting_points(problem, request), effort)
        best = best_of(widening.finish(search, run) for run in race)
    else:
        scouts = policy.scouts(request, problem.coverage)
        rescue = None if scouts else policy.rescue(request, problem.coverage, sparse, cost)
        race = Race(search, starting_points(problem, request), effort)
        best = best_of(redraw_weakest(search, run, rescue) for run in race)
        if scouts and best.stop_reason == "converged" and not hides_nothing(problem, best):
            best = _scouted(search, best)
    race.improved_to(best.score)
    return best, race.details


def _sweep_cost(search: Search) -> int:
    """In multiplications, roughly."""
    rank = search.request.rank
    return search.problem.entries * rank * (max(rank, 2) if search.problem.coverage else 2)


def _scouted(search: Search, best: Run) -> Run:
    """Thin data with little noise has many poor optima. Search among them by a method that prunes nothing."""
    problem, request = search.problem, search.request
    assert problem.coverage is not None
    plain = request.without_prior().but(tol=policy.SCOUTING_TOL, max_iter=policy.scouting_steps(request))
    scouting = Search(problem, plain, search.resources, solving.guarded)
    effort = policy.Effort(
        policy.affordable_starts(_sweep_cost(search), policy.DIRECT_STARTS), math.inf, thorough=False
    )
    first = best_of(Race(scouting, starting_points(problem, plain), effort))
    scout = redraw_weakest(scouting, first, policy.scouting_rescue(plain, problem.coverage))
    if not policy.scout_may_win(scout.score, best.score, request.rank, problem.coverage):
        return best
    followed = search.follow(scout)
    wins = followed.stop_reason != "interrupted" and followed.score < policy.NARROW_WIN * best.score
    return followed if wins else best
