"""Cheap starts for a tensor that is too large to iterate on, and a test of whether to trust one."""

from __future__ import annotations

import math

import numpy as np

from ..core.algebra import Factors, gram, hadamard, safe_scale
from ..core.source import Box, extent
from ..engines.streamed.passes import StreamedProblem
from ..solvers.driver import Job
from .compressed import solve_core
from .starts import SKETCH

SAMPLE_SHARE = 0.1  # of a pass, at most, counting whole chunks
FIBERS = 1024  # that the sample has in each mode


def least_loss(factors: Factors) -> float:
    """A lower bound on the squared error of replacing a model by one of lower rank.

    It is the last squared singular value of an unfolding. While the residual is smaller than this,
    the residual cannot hide a component that is worth more than one that the model has.
    """
    grams = [gram(factor) for factor in factors]
    products = (hadamard(grams, skip=mode) @ own for mode, own in enumerate(grams))
    return max(float(np.linalg.eigvals(product).real.min()) for product in products)


def _solved(core: np.ndarray, job: Job) -> tuple[Factors, float] | None:
    """The model of a small piece and its relative error, if that is a promising start."""
    norm2 = float(np.vdot(core, core))
    if not 0 < norm2 < math.inf:
        return None
    run, _ = solve_core(core, job)
    promising = run.error**2 * norm2 < 4 * least_loss(run.factors) or run.error < 1e-6
    return job.layout.agree((run.factors, run.error) if promising else None)


def from_sample(problem: StreamedProblem, job: Job) -> tuple[Factors, float] | None:
    """Fit a window in the middle, and extend each factor by the fibers that pass through it."""
    shape, chunks = problem.shape, problem.source.chunks
    side = max(round(FIBERS ** (1 / (len(shape) - 1))), max(problem.scanner.plan.core))
    sides = [min(side, length) for length in shape]
    while 8 * math.prod(sides) * 8 > job.memory - problem.scanner.plan.memory // 2 and max(sides) > 2:
        sides[np.argmax(sides)] -= 1
    corner = [(length - n) // 2 // chunk * chunk for length, n, chunk in zip(shape, sides, chunks)]
    window: Box = tuple(slice(start, start + n) for start, n in zip(corner, sides))
    shares = [min(-(-n // chunk) * chunk / length, 1) for n, chunk, length in zip(sides, chunks, shape)]
    if sum(math.prod(shares) / share for share in shares) > SAMPLE_SHARE:
        return None
    core = problem.scanner.read(window).astype(np.float64)
    solved = _solved(core, job) if safe_scale(float(np.abs(core).max()), problem.dtype) == 1 else None
    if solved is None:
        return None
    small, error = solved
    padded = [np.pad(f, ((part.start, n - part.stop), (0, 0))) for f, part, n in zip(small, window, shape)]
    factors = []
    for mode, length in enumerate(extent(problem.source.everything)):
        rhs = problem.mttkrp(padded, mode, (*window[:mode], slice(0, length), *window[mode + 1 :]))
        factors.append(rhs @ np.linalg.pinv(hadamard([gram(f) for f in small], skip=mode), hermitian=True))
    return (factors, error) if all(np.isfinite(factor).all() for factor in factors) else None


def from_sketch(problem: StreamedProblem, job: Job, must: bool) -> tuple[Factors | None, Factors]:
    """One pass of random projections: a start, if promising or if we ``must``, and a basis per mode.

    With tests T, the sketch of mode n is A_n times the transposed Hadamard product of the other
    modes' T'A. Those T'A are also the factors of the small tensor that was multiplied by every T.
    """
    sizes = problem.scanner.plan.core
    width = max(*sizes, job.rank + 2)
    tests = problem.cast(
        [job.rng(SKETCH, m).standard_normal((n, width)) / math.sqrt(n) for m, n in enumerate(problem.shape)]
    )
    kept = [np.eye(n) if size == n else test[:, :size] for test, size, n in zip(tests, sizes, problem.shape)]
    ranges, core = problem.sketch(tests, kept)
    bases = [np.linalg.svd(sketch, full_matrices=False)[0][:, :size] for sketch, size in zip(ranges, sizes)]
    solved = _solved(core, job)
    if solved is None and not (must and problem.norm2):
        return None, bases
    small = solved[0] if solved else job.layout.agree(solve_core(core, job)[0].factors)
    seen = [test.T @ f if len(f) == len(test) else f for test, f in zip(tests, small)]
    seen = [f[: min(map(len, seen))] for f in seen]
    factors = [y[:, : len(seen[0])] @ np.linalg.pinv(hadamard(seen, skip=mode)).T for mode, y in enumerate(ranges)]
    return [f if len(f) == len(whole) else whole for f, whole in zip(small, factors)], bases
