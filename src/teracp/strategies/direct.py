"""Starts and rescues on the data itself, with no compressed copy."""

from __future__ import annotations

from . import policy
from .outcome import Outcome
from .redraw import redraw_weakest
from .search import Race, Search, best_of
from .starts import starting_points


def solve(search: Search, method: str, sparse: bool) -> Outcome:
    problem, request = search.problem, search.request
    per_entry = 2 * request.rank if sparse else request.rank**2
    effort = policy.effort(request, policy.direct_starts(request, problem.entries * per_entry))
    rescue = policy.rescue(request, problem.coverage, sparse)
    race = Race(search, starting_points(problem, request), effort)
    with search.resources.monitor.phase("solve"):
        best = best_of(redraw_weakest(search, run, rescue) for run in race)
    race.improved_to(best.score)
    return Outcome.of(problem, best, method, search.resources, **race.details)
