"""The route for a sparse tensor that does not fit in memory: passes over its nonzeros, as they are stored."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..core.algebra import Factors
from ..core.seams import Problem
from ..engines.resources import Resources
from ..engines.runs import plan as plans
from ..engines.runs.reader import Runs
from ..engines.runs.scanner import FLOAT64, RunScanner
from ..engines.sparse.cells import RowFormat
from ..engines.streamed.scanning import Stopped
from ..machine.arrays import CACHE_BYTES
from ..solvers.driver import Run, Solver
from . import direct, footprint, policy, sampled, solving, widening
from .methods import Streamed
from .outcome import Outcome
from .request import Request
from .sampled import Sample, SamplePlan
from .search import Race, Search, best_of, settled
from .sparse_data import Listed, Stored
from .starts import Start, starting_points
from .streamed import checkpoint_of

#: Of the factors: at work, as a start, at the last whole sweep, and the best that a redraw has to beat.
COPIES = 4
PRIOR_COPIES = 6  # the second moments, and the variances at work, at the last sweep and in the model
ENTRY_BYTES = 64  # of a run's temporaries, as it is surveyed, sampled or measured
BLOCK_COPIES = 4  # of a block of rows that a thread solves


class StoredPlan(NamedTuple):
    runs: plans.RunPlan
    sample: SamplePlan

    @property
    def memory(self) -> int:
        return self.runs.memory + self.sample.memory

    def __str__(self) -> str:
        return str(self.runs) + sampled.wording(self.sample)


def plan_runs(data: Stored, needs: plans.Needs, request: Request, resources: Resources) -> plans.RunPlan:
    """Saving a pass, or summing it over processes, takes a copy of its sums."""
    layout = resources.layout
    needs = needs._replace(held=needs.held + resources.held, copies=bool(request.checkpoint) + (layout.size > 1))
    entries, threads = max(layout.each(data.tensor.nnz)), min(layout.each(resources.threads.count))
    return plans.plan(Runs(data.tensor, data.axes), entries, needs, resources.memory, threads)


def plan(given: Stored | Listed, request: Request, resources: Resources) -> StoredPlan:
    data, rank = Stored.of(given), request.rank
    shape, gaps, threads = data.axes.kept, data.absent == "missing", resources.threads.count
    if gaps and not data.nnz:
        raise ValueError("every cell is missing, so there is nothing to fit")
    least = 1 + len(request.objective.free)
    if _passes(request) < least:
        raise ValueError(
            f"passes={_passes(request)} is too few: a survey and a sweep of these modes take at least {least}"
        )
    prior = request.objective.prior or (gaps and request.objective.prior is None)
    row = RowFormat.of_moments(rank, prior) if gaps else RowFormat.of(rank, FLOAT64)
    copies = COPIES + PRIOR_COPIES * prior + 2 * (request.starts is not None) + request.has_start
    held = footprint.solver_bytes(shape, request, newton=False, copies=copies - 1) + (row.size + 32) * sum(shape)
    held += request.objective.coupling_bytes(shape, rank, gaps)
    held += 0 if gaps else widening.needed_bytes(len(shape), request)
    sums = 8 * plans.moments_length(rank, row) if gaps else row.size
    thread = BLOCK_COPIES * min(max(CACHE_BYTES, 1024 * row.size), sums * max(shape)) + 8 * sum(shape)
    runs = plan_runs(data, plans.Needs(held, sums, ENTRY_BYTES, thread, windows=gaps), request, resources)
    if gaps or _passes(request) == least:
        return StoredPlan(runs, SamplePlan())
    # The first start is found before the whole's factors are made.
    unused = 0 if request.starts else (COPIES - 1) * footprint.factor_bytes(shape, rank)
    size, room = policy.sample_size(request, data.nnz, streamed=True), resources.memory - runs.memory + unused
    sample = min(resources.layout.each(sampled.plan(shape, size, rank, sum(shape), room, threads)))
    return StoredPlan(runs._replace(memory=runs.memory - min(unused, sample.memory)), sample)


def _passes(request: Request) -> float:
    return (request.method.passes if isinstance(request.method, Streamed) else None) or math.inf


def scanner_of(data: Stored, planned: plans.RunPlan, request: Request, resources: Resources) -> RunScanner:
    checkpoint = checkpoint_of(request, request.method or Streamed())
    return RunScanner(Runs(data.tensor, data.axes), planned, resources, checkpoint, _passes(request))


@contextlib.contextmanager
def needing_a_step(request: Request) -> Iterator[None]:
    """Before the first step there is no model to hand back."""
    try:
        yield
    except Stopped as stop:
        if str(stop) == "interrupted":
            raise KeyboardInterrupt from None
        raise ValueError(f"passes={_passes(request)} ran out before the first step: allow more") from None


def resumed(request: Request, scanner: RunScanner) -> Request:
    """A checkpoint may hold a point in place of its passes."""
    point = scanner.kept(request.rank)
    return request if point is None else request.but(given=point, init=None, starts=None)


def keeping(scanner: RunScanner) -> Callable[[Solver], Solver]:
    """Wraps solvers, so that the best point of any is offered to the checkpoint."""
    best = math.inf

    def watched(solver: Solver) -> Solver:
        nonlocal best
        with contextlib.closing(solver):
            while True:
                try:
                    step = next(solver)
                except StopIteration as end:
                    return end.value
                if step.objective < best and not step.settling:
                    best = step.objective
                    scanner.keep(step.factors)
                yield step

    return watched


def solve(given: Stored | Listed, planned: StoredPlan, request: Request, resources: Resources) -> Outcome:
    from ..engines.runs.problem import RunsProblem

    scanner = scanner_of(Stored.of(given), planned.runs, request, resources)
    watched = keeping(scanner)

    def sweeps(problem: Problem, start: Start, request: Request) -> Solver:
        return watched(solving.until_stopped(_measured(problem, solving.alternating(problem, start, request))))

    with needing_a_step(request):
        point_request = resumed(request, scanner)
        with resources.monitor.phase("prepare"):
            problem = RunsProblem(scanner)
        if not problem.norm2:
            return Outcome.zero(problem.shape, request.rank, problem.name, problem.survey, passes=scanner.passes)
        search = Search(problem, settled(point_request, problem), resources, sweeps)
        sample = None
        if planned.sample.size and point_request is request:
            with resources.monitor.phase("sample"):
                sample = Sample.of(problem.sample(planned.sample.size, request.seed), search, planned.sample.memory)
        with resources.monitor.phase("solve"):
            best, details = _best_with_gaps(search) if problem.coverage else _best_complete(search, sample)
    return Outcome.of(problem, best, "Streamed", resources, passes=scanner.passes, **details)


def _best_complete(search: Search, sample: Sample | None) -> tuple[Run, dict[str, int]]:
    search = dataclasses.replace(search.sparing(policy.OUT_OF_CORE.ends), request=search.request.but(method=None))
    found = sample and sampled.best_run(search, sample, streamed=True)
    return found or direct.best_run(search, policy.effort(search.request, 1), sparse=True)


def _best_with_gaps(search: Search) -> tuple[Run, dict[str, int]]:
    request = search.request
    if request.tol is None:
        search = dataclasses.replace(search, request=request.but(tol=policy.PASS_TOL))
    race = Race(search, starting_points(search.problem, request), policy.effort(request, 1))
    return best_of(race), race.details


def _measured(problem: Problem, solver: Solver) -> Solver:
    """Each step with an error that needs no further pass, and with arrays that a pass cut short will not spoil."""
    held: Factors = []
    with contextlib.closing(solver):
        for step in solver:
            error = step.error
            if not step.measured and error < policy.CANCELLING_ERROR:
                error = math.sqrt(problem.residual(step.factors) / problem.norm2)
            arrays = [*step.factors, *(step.prior.variances if step.prior else ())]
            held = held or [np.empty(array.shape) for array in arrays]
            for copy, array in zip(held, arrays):
                copy[...] = array
            order = len(step.factors)
            prior = step.prior and step.prior._replace(variances=held[order:])
            yield step._replace(factors=held[:order], error=error, measured=True, prior=prior)
    return "converged"
