"""The route for dense data that does not fit in memory: a cheap start, and then exact passes."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Generator
from typing import NamedTuple, cast

import numpy as np

from ..core.algebra import Factors, gram, hadamard, inner, least_loss, reconstruct
from ..core.seams import Coverage, Slope, Survey
from ..core.source import Source
from ..engines.dense.compress import Tucker
from ..engines.resources import Resources
from ..engines.streamed import plan as plans
from ..engines.streamed.checkpoint import Checkpoint
from ..engines.streamed.identity import digest
from ..engines.streamed.passes import Passes
from ..engines.streamed.problem import StreamedProblem
from ..engines.streamed.scan import Scanner, Stopped
from ..machine.memory import NotEnoughMemory
from ..solvers.damped import Pace, balanced, damped_steps, step_at
from ..solvers.driver import EXACT, Run, Solver, Step, Stopping
from . import footprint, in_memory, policy, solving
from .compressed import refine_compressed, solve_compressed
from .filled import false_components, in_problem_units, without
from .methods import Method, Streamed
from .outcome import Outcome
from .request import Request
from .search import settled
from .starts import Start, starting_point
from .stream_starts import bases_of, from_sample, from_sketch, is_white, sharpened, with_point

FIRST_DAMPING = 1e-4  # a start that has come this far is good
START_COPIES = 2  # of the factors, that a start of the user's adds

#: Yields each better point that it measures, and returns whether the start needs nothing but refining.
Stage = Generator[Step, None, bool]


class StreamedPlan(NamedTuple):
    blocks: plans.StreamPlan

    @property
    def memory(self) -> int:
        return self.blocks.memory

    def __str__(self) -> str:
        return f"streamed, in {self.blocks}"


def checkpoint_of(request: Request, method: Method) -> Checkpoint | None:
    if not request.checkpoint:
        return None
    init = digest(request.given) if request.given else request.init
    settings = {"method": repr(method), "rank": request.rank, "seed": request.seed, "starts": request.starts}
    return Checkpoint(request.checkpoint, {**settings, "init": init, **request.wording})


def _needs(source: Source, request: Request, by_rows: bool) -> plans.Needs:
    extra = request.objective.coupling_bytes(source.shape, request.rank, by_rows)
    extra += footprint.leaders_bytes(source.shape, request)
    extra += START_COPIES * footprint.factor_bytes(source.shape, request.rank) if request.has_start else 0
    return plans.Needs(source, request.rank, by_rows, extra)


def _takes_rows(request: Request, coverage: Coverage | None) -> bool:
    """Whether the fit is by each row's own equations."""
    if request.objective.couples_empty_rows(coverage):
        return True
    return policy.wants_prior(request, coverage) or policy.is_thin(coverage, request.rank)


def plan(source: Source, request: Request, resources: Resources) -> StreamedPlan:
    """Gaps are not known before the first pass, unless the data is at hand and they decide whether it fits."""

    def blocks(by_rows: bool) -> plans.StreamPlan:
        extra, threads = _needs(source, request, by_rows).extra, resources.threads.count
        return plans.plan(source, request.rank, resources.memory, threads, resources.card, by_rows, extra)

    by_rows = bool(request.objective.prior)
    if not by_rows and not resources.card and resources.layout.size == 1 and in_memory.is_ready(source, None):
        try:
            plans.readers_by_rows(_needs(source, request, True), blocks(False), resources.memory, None)
        except NotEnoughMemory:
            by_rows = _takes_rows(request, in_memory.surveyed(source, resources).coverage)
    return StreamedPlan(resources.layout.agree(blocks(by_rows)))


def solve(source: Source, planned: StreamedPlan, request: Request, resources: Resources) -> Outcome:
    method = request.method if isinstance(request.method, Streamed) else Streamed()
    scanner = Scanner(source, planned.blocks, resources, checkpoint_of(request, method), method.passes or math.inf)
    with resources.monitor.phase("stream"):
        return scanner.confirmed(functools.partial(_solve, scanner, request))


def _solve(scanner: Scanner, request: Request) -> Outcome:
    fit, resources = _Fit(scanner, request), scanner.resources
    run = Run(fit.steps(), Stopping(policy.tolerance(request), request.max_iter, scanner.source.dtype), resources)
    run.advance()
    if run.history:
        return Outcome.of(fit.problem, run, "Streamed", resources, passes=scanner.passes, **fit.details)
    if run.stop_reason == "interrupted":
        raise KeyboardInterrupt
    if run.stop_reason == "passes":
        raise ValueError(f"passes={scanner.limit} is too few: data of this magnitude takes one more, to be scaled")
    return Outcome.zero(scanner.source.shape, request.rank, str(scanner.plan), Survey(0.0), passes=scanner.passes)


class _Fit:
    """Stages that look for a start, until one serves, and then the exact passes. Each step is measured in full."""

    problem: StreamedProblem  #: once a pass has measured a point

    def __init__(self, scanner: Scanner, request: Request) -> None:
        self._scanner, self._asked, self._request = scanner, request, request
        self._passes, self._layout = Passes(scanner), scanner.resources.layout
        self._guess: Factors | None = None  # for the gaps: the last point, without any component that lay in them
        self._false_rounds = 0  # in a row in which one did
        self._guide: Factors | None = None  # for the sketch: a model of the sample that is too rough to start from
        self._bases: Factors = []
        self._best, self._slope = Step([], math.inf, math.inf), Slope(math.inf, [])
        self._offers = 0
        self._withheld: Step | None = None  # the best point, if it is better than the last step
        self.details: dict[str, int] = {}

    def steps(self) -> Solver:
        try:
            for stage in (self._sample, self._sketch, self._compress):
                if (yield from stage()):
                    break
            if not self._best.factors:
                return "exact"  # a tensor of zeros
            return (yield from self._by_rows() if self._is_thin() else self._damped())
        except Stopped as stop:
            if self._withheld:
                yield self._withheld
            return stop.args[0]

    def _sample(self) -> Stage:
        request = self._request
        allowed = not (request.has_start or request.starts) and self._scanner.passes_left >= policy.SAMPLE_PASSES
        sampled = from_sample(self._passes, request) if allowed else None
        if sampled is None:
            return False
        if request.objective.restrictions or not sampled.promising:
            self._guide = sampled.factors
            return False
        factors, exact = self._balanced(sharpened(self._passes, sampled)), EXACT[self._passes.dtype.itemsize]
        size = float(hadamard([gram(factor) for factor in factors]).sum())
        if sampled.error < exact and request.tol != 0:  # probably exact, and then no gradient is needed
            error2 = self._passes.error2(factors)
            if self._layout.agree(error2 <= exact**2 * size < math.inf):
                self._surveyed(Survey(self._layout.agree(size + error2)))
                yield from self._offer(factors, Slope(error2, []))
                return True
            if not self._layout.agree(error2 < least_loss(factors)):
                return False
        slope = self._passes.slope(factors)
        if not math.isfinite(slope.error2):  # gaps or overflow, which the sketch will tell apart
            return False
        # |X|^2 = |M|^2 + 2 <X - M, M> + |X - M|^2
        self._surveyed(
            Survey(self._layout.agree(float(size - 2 * inner(factors[0], slope.gradients[0]) + slope.error2)))
        )
        return (yield from self._offer(factors, slope))

    def _sketch(self) -> Stage:
        request = self._request
        wanted = not (request.objective.restrictions or request.has_start or request.starts)
        factors, ranges, glance = from_sketch(self._passes, request, wanted, self._guide)
        if not glance.norm2:
            return True
        self._passes = Passes(self._scanner, glance.scale, glance.gaps)
        self._request = self._asked.but(objective=self._asked.objective.for_scale(glance.scale))
        if not glance.gaps:
            self._surveyed(Survey(glance.norm2, glance.scale))
        self._bases = bases_of(ranges, self._scanner.plan.core)
        if request.has_start:
            factors = self._asked_start(Survey(glance.norm2, glance.scale), must=factors is not None)
        if factors is not None and (yield from self._measure(self._request.objective.feasible(factors))):
            return True
        if self._slope.gradients and wanted and not glance.gaps and glance.scale == 1:
            self._bases = bases_of(with_point(ranges, self._best.factors, self._slope), self._scanner.plan.core)
        return False

    def _asked_start(self, survey: Survey, must: bool) -> Factors | None:
        """A whole model is measured as it is. Any other goes to the compressed copy, if a pass is left for one."""
        request, problem = self._request, StreamedProblem(self._scanner, survey)
        if request.has_whole_start and (must or not request.starts):
            return in_problem_units(problem, request)
        if not must:
            return None
        drawn = starting_point(problem, request.but(init=None), 1).factors
        return (
            [np.hstack(pair)[:, : request.rank] for pair in zip(self._bases, drawn)]
            if request.init == "hosvd"
            else drawn
        )

    def _compress(self) -> Stage:
        """Real data needs many steps. Take them on a copy, and then on one onto the factors and their gradients."""
        warm = self._request.has_whole_start and not self._request.starts
        while self._scanner.passes_left >= 2:
            before, bases = self._best.objective, self._bases
            if warm:
                stacks = [np.hstack(parts) for parts in zip(self._best.factors, self._slope.gradients, bases)]
                self._bases = bases = [np.linalg.qr(stack[:, : old.shape[1]])[0] for stack, old in zip(stacks, bases)]
            tucker = Tucker(self._passes.core(bases, self._guess), bases)
            if (yield from self._measure(self._on_core(tucker, warm))) or self._leaves_only_noise(tucker):
                break
            gained = self._best.objective <= (1 - policy.RECOMPRESS) ** 2 * before
            if not gained and not 0 < self._false_rounds <= policy.FALSE_FILLS:
                break
            warm = True
        return True

    def _leaves_only_noise(self, tucker: Tucker) -> bool:
        if self._passes.gaps or not self._best.factors:
            return False
        inside = [tucker.project(mode, factor) for mode, factor in enumerate(self._best.factors)]
        residual = tucker.core - reconstruct(inside)
        free = residual.size - self._request.rank * sum(residual.shape)
        in_core, in_data = float(inner(residual, residual)), self._slope.error2
        return self._layout.agree(is_white(in_core, free, in_data, self.problem.entries))

    def _on_core(self, tucker: Tucker, warm: bool) -> Factors:
        """Guesses in the gaps may have hidden a component, so with those every round is a race."""
        given = tucker, self._passes.scale, self._request, self._scanner.resources
        if warm and not self._passes.gaps:
            return self._layout.agree(refine_compressed(*given, self._best.factors))
        finalists, race = solve_compressed(*given, self._best.factors if warm else None)
        self.details = race.details
        return self._layout.agree(min(finalists, key=lambda finalist: finalist.run.score).factors)

    def _balanced(self, factors: Factors) -> Factors:
        return balanced(factors, self._request.objective, self._passes.layout, self._passes.dtype)

    def _surveyed(self, survey: Survey) -> None:
        self.problem = StreamedProblem(self._scanner, survey)
        self._request = settled(self._asked, self.problem)

    def _measure(self, factors: Factors) -> Stage:
        factors = self._balanced(factors)
        if not self._passes.gaps:
            return (yield from self._offer(factors, self._passes.slope(factors)))
        slope, survey, energies = self._passes.slope_and_survey(factors)
        self._surveyed(survey)
        serves = yield from self._offer(factors, slope)
        false = false_components(factors, energies, cast(Coverage, survey.coverage))
        self._guess = without(factors, false) if slope.error2 < survey.norm2 else None
        self._false_rounds = self._false_rounds + 1 if false.any() else 0
        return serves and not false.any()

    def _offer(self, factors: Factors, slope: Slope) -> Stage:
        """Keep a point if it is the best. It serves if its residual is too small to hide a component."""
        step = step_at(self.problem, self._request.objective, factors, slope)
        if step.objective < self._best.objective:
            self._best, self._slope = step, slope
            self._offers += 1
            step = step._replace(measured=True, settling=self._is_thin())
            if step.settling and 2 * self._offers > self._request.max_iter:  # the rest are for the objective itself
                self._withheld = step
            else:
                yield step
        share = self.problem.coverage.share if self.problem.coverage else 1.0
        exact = self._best.error <= EXACT[self._passes.dtype.itemsize]
        return exact or self._layout.agree(slope.error2 < share * least_loss(factors))

    def _is_thin(self) -> bool:
        return _takes_rows(self._request, self.problem.coverage)

    def _damped(self) -> Solver:
        """Each pass gives the gradient, and so one step in every mode."""
        problem, request, gains = self.problem, self._request, list[float]()
        cells = problem.coverage.known if problem.coverage else problem.entries

        def enough(value: float, gain: float) -> bool:
            gains.append(gain)
            if request.tol is None:
                return policy.pass_is_wasted(gains, value, request.rank * sum(problem.shape), cells)
            return gain < 2 * request.tol * value

        if not self._slope.gradients:
            return "exact"
        pace = Pace(FIRST_DAMPING, thorough=True, enough=enough)
        factors, slope = self._best.factors, self._slope
        yield from damped_steps(problem, problem.slope, factors, slope, request.objective, pace, on_residual=True)
        return "converged"

    def _by_rows(self) -> Solver:
        """Each row's own equations, at a pass for each mode and one to measure."""
        scanner, request = self._scanner, self._request
        needs, resources = _needs(scanner.source, request, by_rows=True), scanner.resources
        readers = self._layout.agree(plans.readers_by_rows(needs, scanner.plan, resources.memory, resources.card))
        problem = StreamedProblem(scanner, self.problem.survey, readers)
        least_gain, before = 2 * policy.PASS_TOL if request.tol is None else 0.0, math.inf
        with contextlib.closing(solving.alternating(problem, Start(self._best.factors, cold=False), request)) as sweeps:
            for step in sweeps:
                factors = [factor.copy() for factor in step.factors]  # a later pass may be cut short
                prior = step.prior and step.prior._replace(variances=[mode.copy() for mode in step.prior.variances])
                error = math.sqrt(problem.residual(factors) / problem.norm2)
                self._withheld = None
                yield step._replace(factors=factors, error=error, measured=True, prior=prior)
                if 0 <= before - step.objective < least_gain * step.objective:
                    break
                before = step.objective
        return "converged"
