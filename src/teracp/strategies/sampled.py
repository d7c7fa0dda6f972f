"""Large sparse data: starts and tries on a sample of the nonzeros, and few sweeps of them all."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..core.algebra import Factors
from ..core.tensor import SparseTensor
from ..engines.sparse import plan as plans
from ..engines.sparse.cells import Cells, RowFormat
from ..solvers.driver import Run
from . import policy, solving, widening
from .policy import Effort
from .search import Race, Search, best_of
from .starts import Start, starting_point

if TYPE_CHECKING:
    from ..engines.sparse.sample import Reservoir

FLOAT64 = np.dtype(np.float64)
ENTRY_BYTES, INDEX_BYTES = 128, 40  # of a sampled nonzero and of each of its indices, as a candidate and in an engine
ROW_COPIES = 6  # of the sample's factors: at work, as a start, as the best, and in a try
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
        self._rows, numbers = zip(*threads.map(lambda column: np.unique(column, return_inverse=True), list(coords.T)))
        tensor = SparseTensor(np.stack(numbers, axis=1), values)
        cells, row = Cells(tensor.coords, tensor.values, tensor.shape), RowFormat.of(whole.request.rank, FLOAT64)
        order = tuple(whole.problem.order)
        planned = plans.plan(cells, row, "auto", order, memory, threads, sweeps=plans.FEW_SWEEPS)
        problem = SparseProblem(cells, planned, FLOAT64, order, threads)
        search = Search.inner(problem, whole.request, whole.resources, solving.alternating, policy.SAMPLE_ITERATIONS)
        self._search = search.sparing(policy.ON_SAMPLE.ends)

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
        run = search.launch(starting_point(search.problem, search.request, number)).advance()
        factors = self._whole.layout.agree(widening.roughly(search, run).step.factors)
        return Start(self._spread(factors), cold=False, sized=True)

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


def best_run(search: Search, sample: Sample, streamed: bool) -> tuple[Run, dict[str, int]] | None:
    """Each start is a model of the sample. None if a fit in memory had better start again, at random."""
    request = search.request

    def finished(run: Run) -> Run:
        """A sample that has served has also made the tries, unless one on the whole shows that it missed something."""
        if len(run.history) <= policy.SERVED.last:
            if streamed and not policy.sample_may_have_missed(run.step.error, request.rank):
                return run
            if not (better := widening.widened(widening.rough(search), run, 0, policy.PROBE)):
                return run
            run = better
        return widening.finish(search, run)

    serving = search.sparing(lambda scores: policy.has_served(scores, request.rank))
    race = Race(serving, map(sample.start, itertools.count()), Effort(request.starts or 1, math.inf, thorough=True))
    leaders = iter(race)
    first = next(leaders)
    misled = len(first.history) > policy.SERVED.last and widening.may_improve(search, first)
    if misled and not streamed and request.tol is None:
        return None
    best = best_of(map(finished, itertools.chain([first], leaders)))
    race.improved_to(best.score)
    return best, race.details
