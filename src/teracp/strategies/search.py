"""Which solver runs from which starts, on a problem of any kind."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..core.algebra import Factors
from ..core.seams import Layout, Problem
from ..machine.arrays import host
from ..solvers.als import als
from ..solvers.driver import Job, Outcome, Run, Solver
from ..solvers.gauss_newton import balanced, gauss_newton, slopes_of
from .redraw import few_cells_known, redraw_weakest
from .starts import starting_points

MakeSolver = Callable[[Problem, Factors, Job], Solver]
Rescue = Callable[[Any, Run, Callable[[Factors], Run], Job], Run]

WARM_UP = 10  # sweeps of ALS before Gauss-Newton may take over
HEAT = 25  # iterations that each start of a race is given
AGREEMENT = 1e-4  # relative difference between errors that count as the same optimum


def exact_floor(dtype: np.dtype) -> float:
    """The relative error that rounding alone explains."""
    return 5e-7 if dtype.itemsize == 4 else 5e-15


def plain_als(problem: Problem, start: Factors, job: Job, accelerate: bool = False) -> Solver:
    rules = job.constraints.rules(len(start), problem.dtype, problem.scale)
    return als(problem, start, rules, accelerate, balance=bool(job.constraints.ridge))


def accelerated_als(problem: Problem, start: Factors, job: Job) -> Solver:
    return plain_als(problem, start, job, accelerate=True)


def newton(problem: Problem, start: Factors, job: Job, sweeps: int = 1) -> Solver:
    """Gauss-Newton, once ALS has had ``sweeps`` and has slowed. One sweep gives a start its scale."""
    warm_up = accelerated_als(problem, start, job)
    errors = [math.inf, math.inf]
    for step in warm_up:
        yield step
        errors.append(step.error)
        slowed = errors[-2] - errors[-1] > 0.3 * (errors[-3] - errors[-2])
        if sweeps == 1 or (len(errors) - 2 >= sweeps and slowed):
            break
    factors = balanced(step.factors, problem.layout, problem.dtype)
    warm_up.close()
    slope_at = slopes_of(problem, factors)
    steps = gauss_newton(slope_at, factors, slope_at(factors), problem.norm2, problem.dtype, problem.layout)
    next(steps)  # the point that was just reported
    return (yield from steps)


def fastest(problem: Problem, start: Factors, job: Job) -> Solver:
    """ALS for its cheap early progress, and then Gauss-Newton, which does not crawl through swamps.

    ALS stays on where Gauss-Newton does not apply, or where its inner iterations cost many sweeps.
    """
    inner_work = 100 * len(start) * job.rank**2 * (job.rank + len(start))
    affordable = inner_work < max(4 * problem.entries * job.rank, 2e7)
    if job.constraints.names() or problem.known is not None or len(start) == 2 or not affordable:
        return accelerated_als(problem, start, job)
    return newton(problem, start, job, WARM_UP)


def default_starts(problem: Problem, work: int, most: int) -> int:
    """``most`` starts while a sweep, at ``work`` multiplications an entry, is about a millisecond, then fewer."""
    return int(np.clip(most * 2e7 // (problem.entries * work), 1, most))


def launch(problem: Problem, start: Factors, make: MakeSolver, job: Job) -> Run:
    return Run(make(problem, start, job), job, exact_floor(problem.dtype))


def _agree(a: float, b: float, dtype: np.dtype) -> bool:
    return abs(a - b) <= AGREEMENT * min(a, b) + 25 * exact_floor(dtype)


def best_of(
    problem: Problem, starts: Iterable[Factors], make: MakeSolver, job: Job, heat: float = math.inf
) -> tuple[Run, list[float]]:
    """The best run, finished, and the error that each start had reached after ``heat`` iterations.

    Unless the user asked for a number of starts, the search ends once one is exact or two agree.
    """
    best, errors = None, []
    for start in starts:
        run = launch(problem, start, make, job)
        del start
        errors.append(run.advance(heat).error)
        if best is None or run.error < best.error:
            best = run
        if run.stop_reason == "interrupted":
            best.stop_reason = run.stop_reason
        settled = best.stop_reason == "exact" or (best.stop_reason and agreeing(errors, problem.dtype) > 1)
        if best.stop_reason == "interrupted" or (settled and job.starts is None):
            break
    assert best is not None
    return best.advance(), errors


def agreeing(errors: list[float], dtype: np.dtype) -> int:
    return sum(_agree(error, min(errors), dtype) for error in errors)


def outcome(problem: Problem, run: Run, errors: list[float], method: str, job: Job) -> Outcome:
    """Measure the final error afresh."""
    with job.monitor.phase("error"):
        error = math.sqrt(problem.residual(run.factors) / problem.norm2)
    details = {"starts": len(errors), "agreeing": agreeing(errors, problem.dtype), "known": problem.known}
    details["bytes_folded"] = problem.bytes_folded()
    factors, norm = problem.layout.gather([host(factor) for factor in run.factors]), math.sqrt(problem.norm2)
    return Outcome(
        factors, error, run.stop_reason, method, problem.name, norm, problem.scale, run.history, run.times, details
    )


def solve_directly(
    problem: Problem,
    make: MakeSolver,
    method: str,
    job: Job,
    starts: Iterable[Factors] | None = None,
    rescue: Rescue | None = None,
) -> Outcome:
    """Run one solver to its end from every start: by default, those that the job asks for.

    ``rescue`` then tries to leave a poor optimum, and with few cells known so does redrawing.
    """
    with job.monitor.phase("solve"):
        run, errors = best_of(problem, starts or starting_points(problem, job), make, job)
        if job.init is None and job.tol != 0:
            relaunch = functools.partial(launch, problem, make=make, job=job)
            run = rescue(problem, run, relaunch, job) if rescue else run
            if few_cells_known(problem) and rescue is not redraw_weakest:
                run = redraw_weakest(problem, run, relaunch, job)
            errors[int(np.argmin(errors))] = run.error
    return outcome(problem, run, errors, method, job)


def inner_job(job: Job, **changes: Any) -> Job:
    """The job for a small problem that this process solves by itself, and whose result is only a start."""
    return dataclasses.replace(job, tol=None, layout=Layout(), **changes)
