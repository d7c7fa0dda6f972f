"""The default for dense data that does not fit in memory: a cheap start, and then exact passes."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from ..core.algebra import Factors
from ..core.source import Source
from ..engines.dense.compress import Tucker, core_problem
from ..engines.streamed.checkpoint import Checkpoint, digest
from ..engines.streamed.passes import StreamedProblem
from ..engines.streamed.plan import plan
from ..engines.streamed.scan import Scanner, Stopped
from ..machine import memory
from ..solvers.driver import Job, Outcome, Run
from ..solvers.gauss_newton import Slope, balanced, gauss_newton
from . import search
from . import stream_starts as start
from .compressed import CORE_ITERATIONS, solve_compressed
from .methods import Streamed
from .starts import starting_point

RECOMPRESS = 0.02  # compress again while a round lowers the error by this share
CRAWL = 2e-3  # share of the squared error below which slow progress is not worth a pass
ALS_TOL = 1e-4


def checkpoint_of(job: Job, method: object) -> Checkpoint | None:
    if not job.checkpoint:
        return None
    init = digest(job.init) if isinstance(job.init, list) else job.init
    settings = {"method": repr(method), "rank": job.rank, "seed": job.seed, "starts": job.starts, "init": init}
    settings |= {name: sorted(v) if isinstance(v, frozenset) else v for name, v in vars(job.constraints).items()}
    return Checkpoint(job.checkpoint, settings)


def solve(source: Source, method: Streamed, job: Job) -> Outcome:
    layout = plan(source, job.rank, job.memory, job.threads.count, job.card)
    problem = StreamedProblem(
        Scanner(source, job.layout.agree(layout), job.resources, checkpoint_of(job, method), method.passes or math.inf)
    )
    fit = _Fit(problem, job)
    with job.monitor.phase("stream"):
        try:
            fit.run()
        except Stopped as stop:
            fit.stop_reason = stop.args[0]
    if not problem.norm2:
        return dataclasses.replace(
            Outcome.zero(problem.shape, job.rank, problem.name), details={"passes": problem.scanner.passes}
        )
    if not fit.history:
        if fit.stop_reason == "interrupted":
            raise KeyboardInterrupt
        raise ValueError(f"passes={method.passes} is too few: data of this magnitude takes one more, to be scaled")
    details = {"passes": problem.scanner.passes, "known": problem.known, **fit.details}
    norm = math.sqrt(problem.norm2)
    return Outcome(
        fit.factors,
        fit.error,
        fit.stop_reason,
        "Streamed",
        problem.name,
        norm,
        problem.scale,
        fit.history,
        fit.times,
        details,
    )


class _Fit:
    """``factors`` is the best point whose error has been measured on every entry."""

    def __init__(self, problem: StreamedProblem, job: Job) -> None:
        self.problem, self.job, self.scanner = problem, job, problem.scanner
        self.floor = search.exact_floor(problem.dtype)
        self.factors: Factors = []
        self.slope = Slope(math.inf, [])
        self.error, self.stop_reason = math.inf, ""
        self.history: list[float] = []
        self.times: list[float] = []
        self.details: dict[str, int] = {}

    def run(self) -> None:
        problem, job = self.problem, self.job
        free = not job.constraints.names()
        if free and job.init is None and job.starts is None and self.scanner.passes_left > 3 and self._try_sample():
            return self._newton()
        last_chance = self.scanner.passes_left < 3
        factors, bases = start.from_sketch(problem, job, must=last_chance)
        if not problem.norm2:
            return None
        several = (job.starts or 1) > 1 and not last_chance  # they race on the compressed copy
        if several:
            factors = self._on_core(bases, None)
        elif job.init is not None:
            factors = self._given(bases)
        if not free or problem.known is not None:
            if factors is None or not (last_chance or several or job.init is not None):
                factors = self._on_core(bases, None)
            return self._als(factors)
        if factors is None or not self._measure(factors):
            self._recompress(bases, warm=several or job.init is not None)
        return self._newton()

    def _given(self, bases: Factors) -> Factors:
        """The start that ``init`` names, at the size of the data."""
        init, rank = self.job.init, self.job.rank
        if isinstance(init, list):
            return [init[0] / self.problem.scale, *init[1:]]
        factors = starting_point(self.problem, dataclasses.replace(self.job, init=None), 0)
        if init == "hosvd":
            factors = [np.hstack(pair)[:, :rank] for pair in zip(bases, factors)]
        return self._on_core(bases, factors) if self.scanner.passes_left >= 2 else factors

    def _try_sample(self) -> bool:
        sampled = start.from_sample(self.problem, self.job)
        if sampled is None:
            return False
        factors, error = sampled
        if error < self.floor and self.job.tol != 0:  # probably exact, and then no gradient is needed
            factors = self._balanced(factors)
            slope = self.problem.slope(factors, gradients=False)
            self.problem.infer_norm(factors, slope)
            if self.problem.known is not None:
                return False
            if slope.error2 <= self.floor**2 * self.problem.norm2 < math.inf:
                self._keep(factors, slope)
                return True
            if not self.problem.layout.agree(slope.error2 < start.least_loss(factors)):
                return False
        return self._measure(factors)

    def _balanced(self, factors: Factors) -> Factors:
        return balanced(factors, self.problem.layout, self.problem.dtype)

    def _measure(self, factors: Factors) -> bool:
        """A pass for the error and the gradient. Says whether the point needs nothing but refining."""
        factors = self._balanced(factors)
        slope = self.problem.slope(factors)
        if self.problem.known is not None or not math.isfinite(slope.error2):
            return False
        if math.isnan(self.problem.norm2):
            self.problem.infer_norm(factors, slope)
        if slope.error2 < self.slope.error2:
            self._keep(factors, slope)
        return self.error <= self.floor or self.problem.layout.agree(slope.error2 < start.least_loss(factors))

    def _keep(self, factors: Factors, slope: Slope) -> None:
        self.factors, self.slope = factors, slope
        self.error = math.sqrt(slope.error2 / self.problem.norm2)
        self.history.append(self.error)
        self.times.append(self.job.monitor.elapsed())

    def _on_core(self, bases: Factors, warm: Factors | None) -> Factors:
        """A pass that compresses the data, and as many steps on that copy as it takes."""
        job, tucker = self.job, Tucker(self.problem.core(bases), bases)
        if warm is None or job.constraints.names():
            factors, _, errors = solve_compressed(tucker, self.problem.scale, job)
            self.details = {"starts": len(errors), "agreeing": search.agreeing(errors, tucker.core.dtype)}
            return job.layout.agree(factors)
        inner, small = search.inner_job(job, max_iter=CORE_ITERATIONS), [b.T @ f for b, f in zip(bases, warm)]
        run = search.launch(core_problem(tucker.core, job.rank, job), small, search.fastest, inner).advance()
        return job.layout.agree(tucker.expand(run.factors))

    def _recompress(self, bases: Factors, warm: bool) -> None:
        """Real data needs many steps. Take them on a copy compressed onto the factors and their gradients."""
        while self.scanner.passes_left >= 2:
            if warm:
                stacks = [np.hstack(parts) for parts in zip(self.factors, self.slope.gradients, bases)]
                bases = [np.linalg.qr(stack[:, : basis.shape[1]])[0] for stack, basis in zip(stacks, bases)]
            before = self.error
            refined = self._measure(self._on_core(bases, self.factors if warm else None))
            if refined or self.error > (1 - RECOMPRESS) * before:
                return
            warm = True

    def _newton(self) -> None:
        problem, gains = self.problem, [math.inf]
        unknowns = self.job.rank * sum(problem.shape)

        def worthwhile(error2: float, gain: float) -> str:
            """By default, stop once a gain is lost in the noise, or is small and no longer falling fast."""
            gains.append(gain)
            if self.job.tol is None:
                noise = 0.01 * error2 * unknowns / problem.entries
                return "converged" if gain < noise or 0.2 * gains[-2] < gain < CRAWL * error2 else ""
            return "converged" if gain < 2 * self.job.tol * error2 else ""

        steps = gauss_newton(
            problem.slope, self.factors, self.slope, problem.norm2, problem.dtype, problem.layout, worthwhile
        )
        self._follow(Run(steps, self.job, self.floor), skip=1)

    def _als(self, factors: Factors) -> None:
        """Constraints and missing data go through the update rules, at a pass for each mode."""
        problem = self.problem
        job = dataclasses.replace(self.job, tol=ALS_TOL if self.job.tol is None else self.job.tol)
        if problem.known is not None:
            needed = plan(problem.source, job.rank, job.memory, job.threads.count, job.card, masked=True)
            memory.require(needed.memory, job.memory, "streaming with missing cells")
            self.scanner.plan = self.scanner.plan._replace(readers=min(needed.readers, self.scanner.plan.readers))
        if isinstance(job.init, list):
            factors = [job.init[mode] if mode in job.constraints.fixed else f for mode, f in enumerate(factors)]
        given = starting_point(problem, dataclasses.replace(job, init=factors), 0)
        self.history, self.times = [], []
        self.factors = [np.abs(f) if mode in job.constraints.nonneg else f for mode, f in enumerate(factors)]
        self.scanner.limit -= 1  # kept back to measure the result
        try:
            self._follow(search.launch(problem, given, search.accelerated_als, job))
        except Stopped as stop:
            self.stop_reason = stop.args[0]
        self.scanner.limit += 1
        if self.stop_reason != "interrupted":
            self.error = math.sqrt(problem.residual(self.factors) / problem.norm2)
            self.history, self.times = self.history or [self.error], self.times or [job.monitor.elapsed()]

    def _follow(self, run: Run, skip: int = 0) -> None:
        """Advance a run, keeping each step, since a pass may be cut short."""
        run.advance(skip)
        while not run.stop_reason:
            steps = len(run.history)
            if len(run.advance(1).history) > steps:
                self.factors, self.error = [factor.copy() for factor in run.factors], run.error
                self.history.append(run.error)
                self.times.append(run.times[-1])
        self.stop_reason = run.stop_reason
