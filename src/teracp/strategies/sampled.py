"""Large sparse data: starts and redraws on a sample of the nonzeros, and few sweeps of them all."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..core.algebra import Factors
from ..core.seams import Problem
from ..core.tensor import SparseTensor
from ..engines.sparse import plan as plans
from ..engines.sparse.cells import Cells, RowFormat
from ..solvers.driver import Run, Solver
from . import policy, solving
from .policy import Effort, Rescue, Sparing
from .redraw import redraw_weakest
from .request import Request
from .search import Race, Search, best_of
from .starts import Start, starting_point, starting_points

if TYPE_CHECKING:
    from ..engines.sparse.sample import Reservoir

FLOAT64 = np.dtype(np.float64)
ENTRY_BYTES, INDEX_BYTES = 128, 40  # of a sampled nonzero and of each of its indices, as a candidate and in an engine
ROW_COPIES = 6  # of the sample's factors: at work, as a start, as the best, and in a redraw
OFFERED = 1 << 16  # nonzeros that a thread looks through at a time, in memory
OFFER_BYTES, NORM_BYTES = 48, 12  # for each of those, and for each slice's norm


class SamplePlan(NamedTuple):
    size: int = 0
    memory: int = 0


def plan(shape: Sequence[int], size: int, rank: int, own_rows: int, room: int, threads: int) -> SamplePlan:
    """A sample of ``size``, halved until it fits. ``own_rows`` are those that this process's nonzeros name."""
    row = RowFormat.of(rank, FLOAT64)
    while size >= policy.TINY_SAMPLE:
        rows = sum(min(length, size) for length in shape)
        fitting = size * (ENTRY_BYTES + INDEX_BYTES * len(shape)) + rows * ROW_COPIES * row.size
        offering = plans.SCRATCH + (OFFER_BYTES + 4 * len(shape)) * min(OFFERED, size)
        needed = fitting + NORM_BYTES * own_rows + threads * (8 * own_rows + offering)
        if needed <= room:
            return SamplePlan(size, needed)
        size //= 2
    return SamplePlan()


def wording(planned: SamplePlan) -> str:
    return f", from a sample of {planned.size:,}" if planned.size else ""


class Sample:
    """Some nonzeros of a problem, with only the rows that they use. Every process has them all."""

    def __init__(self, coords: np.ndarray, values: np.ndarray, whole: Search, memory: int) -> None:
        from ..engines.sparse.problem import SparseProblem

        self._whole, threads = whole.problem, whole.resources.threads
        self._rows, numbers = zip(*(np.unique(column, return_inverse=True) for column in coords.T))
        tensor = SparseTensor(np.stack(numbers, axis=1), values)
        cells, row = Cells(tensor.coords, tensor.values, tensor.shape), RowFormat.of(whole.request.rank, FLOAT64)
        order = tuple(whole.problem.order)
        planned = plans.plan(cells, row, "auto", order, memory, threads, sweeps=plans.FEW_SWEEPS)
        problem = SparseProblem(cells, planned, FLOAT64, order, threads)
        search = Search.inner(problem, whole.request, whole.resources, solving.alternating, policy.SAMPLE_ITERATIONS)
        self._search = sparing(search, policy.ON_SAMPLE)

    @classmethod
    def of(cls, reservoir: Reservoir, whole: Search, memory: int) -> Sample | None:
        """None if the nonzeros are so much alike that a sample would mislead."""
        coords, values, chances = reservoir.drawn()
        share = len(values) / whole.problem.entries
        if whole.problem.layout.agree(values @ values <= policy.CONCENTRATION * share * whole.problem.norm2):
            return None
        return cls(coords, values / np.maximum(chances, 1 / policy.MOST_BOOST), whole, memory)

    def start(self, number: int) -> Start:
        """The sample's model, from a random start. The rows that it lacks are zeros."""
        search = self._search
        run = search.launch(starting_point(search.problem, search.request, number))
        rescue = policy.rescue(search.request, None, True, 2 * search.problem.entries * search.request.rank)
        factors = self._whole.layout.agree(redraw_weakest(search, run, rescue).step.factors)
        return Start(self._spread(factors), cold=False)

    def _spread(self, factors: Factors) -> Factors:
        wholes = []
        for mode, (rows, factor) in enumerate(zip(self._rows, factors)):
            owned = self._whole.layout.owned(mode)
            if owned is not None:
                _, rows, places = np.intersect1d(owned, rows, assume_unique=True, return_indices=True)
                factor = factor[places]
            wholes.append(np.zeros((self._whole.shape[mode] if owned is None else len(owned), factor.shape[1])))
            wholes[-1][rows] = factor
        return wholes


def sparing(search: Search, rule: Sparing) -> Search:
    """A search whose runs also end by ``rule``, unless a tolerance was asked for."""

    def solver(problem: Problem, start: Start, request: Request) -> Solver:
        scores: list[float] = []
        with contextlib.closing(search.make(problem, start, request)) as steps:
            del start
            while not rule.ends(scores):
                try:
                    step = next(steps)
                except StopIteration as end:
                    return end.value
                scores = [] if step.settling else [*scores, math.sqrt(step.objective)]
                yield step
        return "converged"

    return search if search.request.tol is not None else dataclasses.replace(search, make=solver)


def best_run(search: Search, sample: Sample | None) -> tuple[Run, dict[str, int]]:
    """For complete data. Each start is a sample's model, or without one is as ``init`` says."""
    problem, request = search.problem, search.request
    rescue = policy.rescue(request.but(method=None), None, True, 2 * problem.entries * request.rank)

    def rescued(run: Run) -> Run:
        """A sample that has served has also made the tries, unless one on the whole shows that it missed something."""
        if sample and len(run.history) <= policy.SERVED.last:
            if not policy.sample_may_have_missed(run.step.error, request.rank):
                return run
            tried = redraw_weakest(search, run, Rescue(1, policy.SWEEPS, most=1))
            if tried is run:
                return run
            run = tried
        return redraw_weakest(search, run, rescue)

    effort = Effort(request.starts or 1, math.inf, thorough=True)
    if sample:
        race = Race(sparing(search, policy.SERVED), map(sample.start, itertools.count()), effort)
    else:
        race = Race(search, starting_points(problem, request), effort)
    best = best_of(map(rescued, race))
    race.improved_to(best.score)
    return best, race.details
