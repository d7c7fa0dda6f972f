"""The default for complete data in memory: compress, solve the core from several starts, and finish on the data."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..core.algebra import Factors
from ..engines.dense.compress import CompressedProblem, Tucker, compress, core_problem, core_shape, working_bytes
from ..engines.dense.engine import DenseProblem
from ..engines.resources import Resources
from ..objectives.objective import Objective
from ..solvers.driver import Run
from . import direct, policy, solving
from .algebraic import algebraic_start
from .outcome import Outcome
from .request import SUBSPACE, Request
from .search import Race, Search, best_of
from .starts import Start, starting_points


class Finalist(NamedTuple):
    factors: Factors  #: of full size
    run: Run  #: on the compressed copy


def _starts(search: Search, *first: Factors | None) -> Iterator[Start]:
    """Those that are at hand, and then the request's own."""
    objective = search.request.objective
    at_hand = (Start(objective.feasible(factors), cold=False) for factors in first if factors is not None)
    return itertools.chain(at_hand, starting_points(search.problem, search.request))


def _race(search: Search, problem: DenseProblem, warm: Factors | None = None) -> Race:
    """On a tensor that needs no compressing."""
    request = search.request
    algebraic = algebraic_start(problem, request, search.resources)
    count = policy.core_starts(problem.entries * request.rank) + (warm is not None)
    if algebraic and len(algebraic) == 2 and not request.objective.restrictions:  # a matrix's SVD cannot be beaten
        warm, count = None, 1
    starts = _starts(search, warm, algebraic)
    return Race(search, starts, policy.effort(request, count, policy.HEAT))


def _core_search(core: np.ndarray, request: Request, resources: Resources) -> tuple[Search, DenseProblem]:
    problem = core_problem(core, request.rank, resources.threads)
    plain = request.but(objective=Objective(core.ndim), init=None, given=None)
    return Search.inner(problem, plain, resources, solving.fastest, policy.CORE_ITERATIONS), problem


def solve_core(core: np.ndarray, request: Request, resources: Resources) -> Run:
    """The best unconstrained model of a small tensor, from an algebraic start and random ones."""
    return best_of(_race(*_core_search(core, request, resources)))


def solve_compressed(
    tucker: Tucker, scale: float, request: Request, resources: Resources, warm: Factors | None = None
) -> tuple[list[Finalist], Race]:
    """Models of full size from a compressed copy, under the request's constraints. ``warm`` is a start to try first."""
    if not request.objective.restrictions and not request.has_start:
        inside = warm and [tucker.project(mode, factor) for mode, factor in enumerate(warm)]
        race = _race(*_core_search(tucker.core, request, resources), inside)
        return [Finalist(tucker.expand(run.advance().step.factors), run) for run in race], race
    problem = CompressedProblem(tucker, request.rank, scale, resources.threads)
    search = Search.inner(problem, request, resources, solving.fastest, policy.SLOW_CORE_ITERATIONS)
    algebraic = None if request.has_start else algebraic_start(problem.core, request, resources)
    count = 1 if request.has_start else policy.CONSTRAINED_STARTS
    race = Race(
        search,
        _starts(search, warm, algebraic and tucker.expand(algebraic)),
        policy.effort(request, count, policy.SLOW_HEAT),
    )
    return [Finalist(run.advance().step.factors, run) for run in race], race


def refine_compressed(tucker: Tucker, scale: float, request: Request, resources: Resources, warm: Factors) -> Factors:
    """The same from one start."""
    if request.objective.restrictions:
        problem = CompressedProblem(tucker, request.rank, scale, resources.threads)
        search = Search.inner(problem, request, resources, solving.fastest, policy.SLOW_CORE_ITERATIONS)
        return search.launch(Start(warm, cold=False)).advance().step.factors
    inside = [tucker.project(mode, factor) for mode, factor in enumerate(warm)]
    run = _core_search(tucker.core, request, resources)[0].launch(Start(inside, cold=False))
    return tucker.expand(run.advance().step.factors)


def solve(problem: DenseProblem, request: Request, resources: Resources) -> Outcome:
    search, phase = Search(problem, request, resources, solving.fastest), resources.monitor.phase
    if request.has_start or request.objective.prior:
        return direct.solve(search, "auto", sparse=False)
    sizes = core_shape(problem.shape, request.rank)
    by_axis = core_shape(problem.stored.data.shape, request.rank)
    fits = (
        working_bytes(problem.stored.data.shape, problem.dtype.itemsize, by_axis, resources.threads.count)
        <= resources.room
    )
    pays = policy.compresses(problem.entries, math.prod(sizes)) and not policy.races_on_data(request, problem.entries)
    if not fits or not pays:
        with phase("solve"):
            race = _race(search, problem)
            best = best_of(race)
        return Outcome.of(problem, best, "auto", resources, **race.details)
    with phase("compress"):
        tucker = compress(problem, sizes, functools.partial(request.rng, SUBSPACE))
    with phase("core"):
        finalists, race = solve_compressed(tucker, problem.scale, request, resources)
    with phase("solve"):
        finished = ((search.launch(Start(factors, cold=False)).advance(), on_core) for factors, on_core in finalists)
        best, on_core = min(finished, key=lambda pair: pair[0].score)
    lead_in = [] if request.objective.restrictions else _lead_in(on_core, tucker, problem.norm2)
    return Outcome.of(problem, best, "auto (compressed start)", resources, lead_in=lead_in, **race.details)


def _lead_in(on_core: Run, tucker: Tucker, norm2: float) -> list[list[float]]:
    """The model lies within the bases, so what they leave out adds to its error."""
    kept = min(float(np.vdot(tucker.core, tucker.core)) / norm2, 1.0)
    return [[record.seconds, math.sqrt(1 - kept + kept * record.error**2)] for record in on_core.history]
