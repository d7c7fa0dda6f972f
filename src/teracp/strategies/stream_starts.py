"""Cheap starts for a tensor that is too large to iterate on, and a test of whether to trust one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.algebra import Factors, column_norms, gram, hadamard, least_loss, safe_scale
from ..core.seams import Slope
from ..core.source import Box
from ..engines.streamed.passes import Glance, Passes
from . import policy
from .compressed import solve_core
from .request import SKETCH, Request

WINDOW_COPIES = 8  # that its fit takes
SHARPENING = 20  # in ``sharpened``: what one step then leaves is about 1 / SHARPENING^2 of what fitting the noise gains
SHARPENING_SHARE = 0.025  # of a pass, at most
WHITE = 1.2  # the ratio within which two estimates of the noise agree


class Estimate(NamedTuple):
    """A model, and how it did on the small piece that it was fitted to."""

    factors: Factors
    error: float  #: relative
    noise: float  #: the squared error for each cell
    promising: bool  #: as a start. If not, it still shows roughly where the data lies


class Sketch(NamedTuple):
    factors: Factors | None  #: a start, if it is promising
    ranges: Factors  #: by mode, the MTTKRP with columns of unit length
    glance: Glance


def _solved(core: np.ndarray, passes: Passes, request: Request) -> Estimate | None:
    norm2, resources = float(np.vdot(core, core)), passes.scanner.resources
    if not 0 < norm2 < math.inf:
        return None
    factors, error = solve_core(core, request, resources).step[:2]
    promising = error**2 * norm2 < policy.PROMISING * least_loss(factors) or error < policy.EXACT_PIECE
    return resources.layout.agree(Estimate(factors, error, error**2 * norm2 / core.size, promising))


def _unit(factors: Factors) -> Factors:
    return [factor / column_norms(factor).clip(min=np.finfo(np.float64).tiny) for factor in factors]


def _side(passes: Passes, fibers: float) -> int:
    return round(fibers ** (1 / (len(passes.shape) - 1)))


def _middle(passes: Passes, sides: Sequence[int], most: float) -> Box | None:
    """A box in the middle, unless its fibers are more than the share ``most`` of the data."""
    shape, chunks = passes.shape, passes.scanner.source.chunks
    shares = [min(-(-n // chunk) * chunk / length, 1) for n, chunk, length in zip(sides, chunks, shape)]
    if sum(math.prod(shares) / share for share in shares) > most:
        return None
    corner = [(length - n) // 2 // chunk * chunk for length, n, chunk in zip(shape, sides, chunks)]
    return tuple(slice(start, start + n) for start, n in zip(corner, sides))


def _window(passes: Passes) -> Box | None:
    scanner = passes.scanner
    room = scanner.resources.memory - scanner.plan.memory // 2
    side = max(_side(passes, policy.SAMPLE_FIBERS), max(scanner.plan.core))
    sides = [min(side, length) for length in passes.shape]
    while WINDOW_COPIES * 8 * math.prod(sides) > room and max(sides) > 2:
        sides[np.argmax(sides)] -= 1
    return _middle(passes, sides, policy.SAMPLE_SHARE)


def _along_fibers(passes: Passes, factors: Factors, window: Box, mode: int) -> np.ndarray:
    """One whole factor, by least squares on the fibers through a window. Of the others, only its rows are used."""
    rhs = passes.mttkrp(factors, mode, (*window[:mode], slice(0, passes.shape[mode]), *window[mode + 1 :]))
    shared = hadamard([gram(factor[rows]) for factor, rows in zip(factors, window)], skip=mode)
    return rhs @ np.linalg.pinv(shared, hermitian=True)


def from_sample(passes: Passes, request: Request) -> Estimate | None:
    """Fit a window in the middle, and extend each factor by the fibers that pass through it."""
    shape, window = passes.shape, _window(passes)
    if window is None:
        return None
    core = passes.scanner.read(window).astype(np.float64)
    solved = _solved(core, passes, request) if safe_scale(float(np.abs(core).max()), passes.dtype) == 1 else None
    if solved is None:
        return None
    padded = [np.pad(f, ((part.start, n - part.stop), (0, 0))) for f, part, n in zip(solved.factors, window, shape)]
    factors = [_along_fibers(passes, padded, window, mode) for mode in range(len(shape))]
    return solved._replace(factors=factors) if all(np.isfinite(factor).all() for factor in factors) else None


def sharpened(passes: Passes, sampled: Estimate) -> Factors:
    """The sample's factors, fitted again to more fibers if that saves a pass.

    From m fibers, a factor has the squared relative error e = noise / (m * signal). A Gauss-Newton step leaves
    e^2, while that of least squares falls with the tensor's size. So m must grow as the root of the size.
    """
    shape, factors = passes.shape, list(sampled.factors)
    weakest = least_loss(factors)
    if sampled.error < policy.EXACT_PIECE or not passes.layout.agree(weakest > 0):
        return factors
    fibers = SHARPENING * math.prod(shape) * math.sqrt(sampled.noise / weakest / sum(shape))
    fibers, window = passes.layout.agree(min(fibers, math.prod(shape))), None
    while window is None and fibers >= 2 * policy.SAMPLE_FIBERS:
        window = _middle(passes, [min(_side(passes, fibers), n) for n in shape], SHARPENING_SHARE)
        fibers /= 2
    if window is None:
        return factors
    for mode in range(len(shape)):
        factors[mode] = _along_fibers(passes, factors, window, mode)
        if not np.isfinite(factors[mode]).all():  # a gap
            return sampled.factors
    return factors


def from_sketch(passes: Passes, request: Request, wanted: bool, guide: Factors | None = None) -> Sketch:
    """One pass of random projections: the range of each mode and, if ``wanted``, a start.

    With tests T, the sketch of mode n is A_n times the transposed Hadamard product of the other
    modes' T'A. Those T'A are also the factors of the small tensor that was multiplied by every T.

    Random tests catch as large a share of the noise as of the signal. The factors of a rough model, the ``guide``,
    catch nearly all of the signal and no more noise, so they take the place of some.
    """
    shape, sizes = passes.shape, passes.scanner.plan.core
    width = max(*sizes, request.rank + 2)
    drawn = [request.rng(SKETCH, mode).standard_normal((n, width)) / math.sqrt(n) for mode, n in enumerate(shape)]
    if guide:
        random = max(width - request.rank, request.rank + 2)  # for what the guide does not know of
        drawn = [np.hstack([test[:, :random], known]) for test, known in zip(drawn, _unit(guide))]
    tests = passes.cast(drawn)
    kept = [np.eye(n) if size == n else test[:, :size] for test, size, n in zip(tests, sizes, shape)]
    ranges, core, glance = passes.sketch(tests, kept)
    must = passes.scanner.passes_left < 2  # no pass is left to compress
    solved = _solved(core, passes, request) if must or (wanted and not guide and not glance.gaps) else None
    if solved is None or not (solved.promising or must):
        return Sketch(None, ranges, glance)
    small = solved.factors
    seen = [test.T @ f if len(f) == len(test) else f for test, f in zip(tests, small)]
    seen = [f[: min(map(len, seen))] for f in seen]
    factors = [y[:, : len(seen[0])] @ np.linalg.pinv(hadamard(seen, skip=mode)).T for mode, y in enumerate(ranges)]
    factors = [f if len(f) == len(whole) else whole for f, whole in zip(small, factors)]
    return Sketch(factors, ranges, glance)


def with_point(ranges: Factors, factors: Factors, slope: Slope) -> Factors:
    """The ranges as if a measured point had guided the sketch: its gradient gives the same products."""
    grams = [gram(factor) for factor in factors]
    wider = []
    for mode, (sketch, factor, gradient) in enumerate(zip(ranges, factors, slope.gradients)):
        shared = hadamard(grams, skip=mode)
        lengths = np.sqrt(shared.diagonal()).clip(min=np.finfo(np.float64).tiny)
        wider.append(np.hstack([sketch, (factor @ shared - gradient) / lengths]))
    return wider


def bases_of(ranges: Factors, sizes: Sequence[int]) -> Factors:
    return [np.linalg.svd(sketch, full_matrices=False)[0][:, :size] for sketch, size in zip(ranges, sizes)]


def is_white(in_core: float, free: int, in_data: float, entries: int) -> bool:
    """Whether a squared error is the same per cell of the data as per ``free`` cell of a compressed copy.

    Structure that the model lacks would gather in the copy, and structure that the bases lack would stay outside.
    With neither, more copies gain nothing over a Gauss-Newton step, which takes one pass and not two.
    """
    if free <= 0 or not policy.compresses(entries, free):
        return False
    return in_data / WHITE < in_core * entries / free < in_data * WHITE
