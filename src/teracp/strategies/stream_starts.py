"""Cheap starts for a tensor that is too large to iterate on, and a test of whether to trust one."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..core.algebra import Factors, gram, hadamard, least_loss, safe_scale
from ..core.source import Box
from ..engines.streamed.passes import Glance, Passes
from . import policy
from .compressed import solve_core
from .request import SKETCH, Request

WINDOW_COPIES = 8  # that its fit takes


class Sketch(NamedTuple):
    factors: Factors | None  #: a start, if it is promising
    bases: Factors
    glance: Glance


def _solved(core: np.ndarray, passes: Passes, request: Request, must: bool = False) -> tuple[Factors, float] | None:
    """The model of a small piece and its relative error, if that is a promising start, or we ``must`` have one."""
    norm2, resources = float(np.vdot(core, core)), passes.scanner.resources
    if not 0 < norm2 < math.inf:
        return None
    factors, error = solve_core(core, request, resources).step[:2]
    promising = error**2 * norm2 < policy.PROMISING * least_loss(factors) or error < policy.EXACT_PIECE
    return resources.layout.agree((factors, error) if promising or must else None)


def _window(passes: Passes) -> Box | None:
    """A box in the middle, unless its fibers are too much of the data."""
    scanner, shape = passes.scanner, passes.shape
    chunks, room = scanner.source.chunks, scanner.resources.memory - scanner.plan.memory // 2
    side = max(round(policy.SAMPLE_FIBERS ** (1 / (len(shape) - 1))), max(scanner.plan.core))
    sides = [min(side, length) for length in shape]
    while WINDOW_COPIES * 8 * math.prod(sides) > room and max(sides) > 2:
        sides[np.argmax(sides)] -= 1
    shares = [min(-(-n // chunk) * chunk / length, 1) for n, chunk, length in zip(sides, chunks, shape)]
    if sum(math.prod(shares) / share for share in shares) > policy.SAMPLE_SHARE:
        return None
    corner = [(length - n) // 2 // chunk * chunk for length, n, chunk in zip(shape, sides, chunks)]
    return tuple(slice(start, start + n) for start, n in zip(corner, sides))


def from_sample(passes: Passes, request: Request) -> tuple[Factors, float] | None:
    """Fit a window in the middle, and extend each factor by the fibers that pass through it."""
    shape, window = passes.shape, _window(passes)
    if window is None:
        return None
    core = passes.scanner.read(window).astype(np.float64)
    solved = _solved(core, passes, request) if safe_scale(float(np.abs(core).max()), passes.dtype) == 1 else None
    if solved is None:
        return None
    small, error = solved
    padded = [np.pad(f, ((part.start, n - part.stop), (0, 0))) for f, part, n in zip(small, window, shape)]
    factors = []
    for mode, length in enumerate(shape):
        rhs = passes.mttkrp(padded, mode, (*window[:mode], slice(0, length), *window[mode + 1 :]))
        factors.append(rhs @ np.linalg.pinv(hadamard([gram(f) for f in small], skip=mode), hermitian=True))
    return (factors, error) if all(np.isfinite(factor).all() for factor in factors) else None


def from_sketch(passes: Passes, request: Request, wanted: bool) -> Sketch:
    """One pass of random projections: a basis per mode and, if ``wanted``, a start.

    With tests T, the sketch of mode n is A_n times the transposed Hadamard product of the other
    modes' T'A. Those T'A are also the factors of the small tensor that was multiplied by every T.
    """
    shape, sizes = passes.shape, passes.scanner.plan.core
    width = max(*sizes, request.rank + 2)
    drawn = [request.rng(SKETCH, mode).standard_normal((n, width)) / math.sqrt(n) for mode, n in enumerate(shape)]
    tests = passes.cast(drawn)
    kept = [np.eye(n) if size == n else test[:, :size] for test, size, n in zip(tests, sizes, shape)]
    ranges, core, glance = passes.sketch(tests, kept)
    bases = [np.linalg.svd(sketch, full_matrices=False)[0][:, :size] for sketch, size in zip(ranges, sizes)]
    must = passes.scanner.passes_left < 2  # no pass is left to compress
    solved = _solved(core, passes, request, must) if must or (wanted and not glance.gaps) else None
    if solved is None:
        return Sketch(None, bases, glance)
    small = solved[0]
    seen = [test.T @ f if len(f) == len(test) else f for test, f in zip(tests, small)]
    seen = [f[: min(map(len, seen))] for f in seen]
    factors = [y[:, : len(seen[0])] @ np.linalg.pinv(hadamard(seen, skip=mode)).T for mode, y in enumerate(ranges)]
    return Sketch([f if len(f) == len(whole) else whole for f, whole in zip(small, factors)], bases, glance)
