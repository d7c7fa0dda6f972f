"""The default for a dense tensor in memory: compress, solve the core from several starts, and finish on the data."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import cast

import numpy as np

from ..core.algebra import Factors, reconstruct
from ..core.seams import Problem
from ..core.source import Source
from ..engines.dense.compress import CompressedProblem, Tucker, compress, core_problem, core_shape, working_bytes
from ..engines.dense.engine import DenseProblem
from ..engines.dense.products import piece
from ..engines.masked import MaskedProblem
from ..objectives.update import Constraints
from ..solvers.driver import Job, Outcome, Run
from . import search
from .algebraic import algebraic_start
from .redraw import improve
from .starts import constrained, starting_points

CORE_STARTS = 6
CORE_ITERATIONS = 200


def _starts(problem: Problem, job: Job, algebraic: Factors | None, count: int) -> Iterator[Factors]:
    """The algebraic start if there is one, and then others. ``count`` applies unless the user named a number."""
    first = [constrained(algebraic, job)] if algebraic else []
    return itertools.islice(itertools.chain(first, starting_points(problem, job, count)), job.starts or count)


def _race(problem: DenseProblem, job: Job) -> tuple[Run, list[float]]:
    count = max(search.default_starts(problem, job.rank, CORE_STARTS), 2)
    starts = _starts(problem, job, algebraic_start(problem, job), count)
    return search.best_of(problem, starts, search.fastest, job, search.HEAT)


def solve_core(core: np.ndarray, job: Job) -> tuple[Run, list[float]]:
    """The best unconstrained model of a small tensor, from an algebraic start and random ones."""
    inner = search.inner_job(job, max_iter=CORE_ITERATIONS, init=None, constraints=Constraints())
    return _race(core_problem(core, job.rank, job), inner)


def solve_compressed(tucker: Tucker, scale: float, job: Job) -> tuple[Factors, Run, list[float]]:
    """A model of full size from a compressed copy, under the job's constraints. With it, ``best_of``'s results."""
    if not job.constraints.names() and not isinstance(job.init, list):
        run, errors = solve_core(tucker.core, job)
        return tucker.expand(run.factors), run, errors
    inner = search.inner_job(job, max_iter=2 * CORE_ITERATIONS)
    problem = CompressedProblem(tucker, job.rank, job)
    problem.scale = scale
    algebraic = algebraic_start(problem.core, inner) if job.init is None else None
    starts = _starts(problem, inner, algebraic and tucker.expand(algebraic), 3)
    run, errors = search.best_of(problem, starts, search.accelerated_als, inner, 4 * search.HEAT)
    return run.factors, run, errors


def _fill_and_restart(problem: MaskedProblem, best: Run, launch: Callable[[Factors], Run], job: Job) -> Run:
    """With its gaps filled from the model so far, the data has an algebraic start, which sees what the model missed."""
    values, pattern = (cast(DenseProblem, part) for part in (problem.values, problem.pattern))
    data = values.stored.data
    known, source = pattern.stored.data.reshape(data.shape), Source(data)

    def fill(model: Factors | None) -> None:
        for box in source.boxes(source.block(piece(data))):
            guess = reconstruct([f[rows] for f, rows in zip(model, box)]) * values.scale if model else 0
            np.copyto(data[box], guess, where=~known[box])

    def propose(best: Run, *_: int) -> Factors | None:
        fill(values.stored.by_axis(best.factors))  # the data is the fit's own copy
        start = algebraic_start(values, job)
        fill(None)
        return start and constrained(start, job)

    return improve(best, launch, propose, tries=1, sweeps=8, most=job.rank)


def solve(problem: Problem, job: Job) -> Outcome:
    if job.init is not None:
        return search.solve_directly(problem, search.fastest, "auto", job)
    if not isinstance(problem, DenseProblem):
        starts = starting_points(problem, job, search.default_starts(problem, job.rank**2, 3))
        return search.solve_directly(problem, search.fastest, "auto", job, starts, _fill_and_restart)
    sizes = core_shape(problem.shape, job.rank)
    if 3 * math.prod(sizes) > problem.entries or working_bytes(problem, sizes) > job.room:
        with job.monitor.phase("solve"):
            run, errors = _race(problem, job)
        return search.outcome(problem, run, errors, "auto", job)
    with job.monitor.phase("compress"):
        tucker = compress(problem, sizes, job)
    with job.monitor.phase("core"):
        start, on_core, errors = solve_compressed(tucker, problem.scale, job)
    with job.monitor.phase("solve"):
        run = search.launch(problem, start, search.fastest, job).advance()
    outcome = search.outcome(problem, run, errors, "auto (compressed start)", job)
    if not job.constraints.names():  # the model lies within the bases, so what they leave out adds to its error
        kept = min(float(np.vdot(tucker.core, tucker.core)) / problem.norm2, 1.0)
        errors = np.sqrt(1 - kept + kept * np.square(on_core.history)).tolist()
        outcome.details["lead_in"] = [list(pair) for pair in zip(on_core.times, errors)]
    return outcome
