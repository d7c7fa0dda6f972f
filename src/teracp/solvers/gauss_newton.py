"""Damped Gauss-Newton (Levenberg-Marquardt). A step needs the gradient and Gram matrices alone."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core.algebra import Factors, balancing, gram, hadamard, inner
from ..core.seams import Layout, Problem, collect
from ..machine.arrays import beside, host
from .driver import Solver, Step

QUICK, THOROUGH = (40, 1e-4), (300, 1e-10)  # conjugate gradients: most iterations, and fall in energy
MAX_REJECTIONS = 12


class Slope(NamedTuple):
    """The squared error at a point, and half its gradient with respect to each factor."""

    error2: float
    gradients: Factors


def slopes_of(problem: Problem, start: Factors) -> Callable[[Factors], Slope]:
    """The error and the gradient from an engine's MTTKRPs."""
    engine, layout = problem.engine(start), problem.layout
    resolution = 1e6 * float(np.finfo(problem.dtype).eps) * problem.norm2

    def slope(factors: Factors) -> Slope:
        for mode, factor in enumerate(factors):
            engine.factors[mode][...] = factor
            engine.changed(mode)
        grams = [layout.sum(gram(factor)) for factor in factors]
        gradients = list(factors)
        for mode in problem.order:
            gradients[mode] = factors[mode] @ hadamard(grams, skip=mode) - collect(engine, mode)
        # <A, gradient> = |M|^2 - <X, M>, whichever the mode.
        error2 = float(problem.norm2 + 2 * layout.sum(inner(factors[0], gradients[0])) - hadamard(grams).sum())
        return Slope(error2 if error2 > resolution else problem.residual(engine.factors), gradients)

    return slope


def balanced(factors: Factors, layout: Layout, dtype: np.dtype) -> Factors:
    """The same model with equal column norms across modes, rounded to ``dtype`` and held in float64."""
    squares = layout.sum(np.stack([np.einsum("ir,ir->r", f, f, dtype=np.float64) for f in factors]))
    return [
        (factor * multipliers).astype(dtype, copy=False).astype(np.float64, copy=False)
        for factor, multipliers in zip(factors, balancing(np.sqrt(squares)))
    ]


def gauss_newton(
    slope_at: Callable[[Factors], Slope],
    factors: Factors,
    here: Slope,
    norm2: float,
    dtype: np.dtype,
    layout: Layout,
    worthwhile: Callable[[float, float], str] | None = None,
) -> Solver:
    """Yield the start, and then each step that lowers the error.

    ``factors`` must come from ``balanced``, and ``here`` is their slope. Where a slope is costly, give
    ``worthwhile(error2, predicted gain)``, which may return a reason to stop before a trial. Each
    step is then also solved to a tighter tolerance.
    """
    damping = 1e-4 if worthwhile else 1e-3  # relative to the mean curvature
    while True:
        yield Step(factors, math.sqrt(here.error2 / norm2))
        system = _System(factors, here.gradients, layout)
        for rejections in range(MAX_REJECTIONS):
            moves, predicted = system.solve(damping, *(THOROUGH if worthwhile else QUICK))
            if worthwhile and (reason := worthwhile(here.error2, predicted)):
                return reason
            if not predicted > 1e-13 * here.error2:
                return "converged"
            trial = balanced([factor + move for factor, move in zip(factors, moves)], layout, dtype)
            there = slope_at(trial)
            agreement = (here.error2 - there.error2) / predicted
            if agreement > 0:
                damping = max(damping * max(0.2, 1 - (2 * min(agreement, 1) - 1) ** 3), 1e-14)
                factors, here = trial, there
                break
            damping *= 2.0 ** (rejections + 1)
        else:
            return "converged"


class _System:
    """The normal equations ``(J'J + damping) V = -g`` at one point.

    The modes are coupled only within the column spaces of their factors. In orthonormal bases of
    those, every mode is rank x rank, whatever its length, and all of them go through conjugate
    gradients as one stack, on the host. Outside them, the block-diagonal solution is exact.
    """

    def __init__(self, factors: Factors, gradients: Factors, layout: Layout) -> None:
        self._factors, self._gradients, self._layout = factors, gradients, layout
        products = [f.T @ other for f, other in zip(2 * factors, factors + gradients)]
        grams, overlaps = np.split(layout.sum(host(np.stack(products))), 2)
        order = len(grams)
        self._blocks = np.array([hadamard(list(grams), skip=mode) for mode in range(order)])
        self._couplings = np.zeros((order, *grams.shape))
        for n in range(order):
            for m in range(n):
                others = [mode for mode in range(order) if mode not in (n, m)]
                self._couplings[n, m] = self._couplings[m, n] = grams[others].prod(axis=0)
        # factor @ to_basis is orthonormal, and `coordinates` is the factor in that basis.
        lengths = np.sqrt(np.einsum("nrr->nr", grams)).clip(min=1e-150)
        values, vectors = np.linalg.eigh(grams / (lengths[:, :, None] * lengths[:, None, :]))
        spanned = values > 1e-13
        roots = np.sqrt(np.where(spanned, values, 1.0))
        self._to_basis = vectors * (spanned / roots)[:, None, :] / lengths[:, :, None]
        self._coordinates = (vectors * (spanned * roots)[:, None, :] * lengths[:, :, None]).mT.copy()
        self._target = -self._to_basis.mT @ overlaps
        self._curvature = max(float(np.einsum("nrr->nr", self._blocks).mean()), 1e-300)

    def solve(self, damping: float, iterations: int, tolerance: float) -> tuple[Factors, float]:
        """The move of each factor, and the fall in squared error that the linear model predicts."""
        shift = damping * self._curvature
        blocks = self._blocks + shift * np.eye(self._blocks.shape[-1])
        inverses = np.linalg.inv(blocks)
        residual = self._target.copy()
        separate = direction = residual @ inverses
        coupled = np.zeros_like(residual)
        energy = first = np.vdot(residual, direction)
        for _ in range(iterations):
            if not energy > tolerance * first:
                break
            mixed = np.einsum("nmrs,mrs->nrs", self._couplings, direction.mT @ self._coordinates)
            product = direction @ blocks + self._coordinates @ mixed
            length = energy / np.vdot(direction, product)
            coupled += length * direction
            residual -= length * product
            preconditioned = residual @ inverses
            energy, previous = np.vdot(residual, preconditioned), energy
            direction = preconditioned + (energy / previous) * direction
        within, inverses = (
            beside(small, self._factors[0]) for small in (self._to_basis @ (coupled - separate), inverses)
        )
        moves = [f @ w - g @ inverse for f, w, g, inverse in zip(self._factors, within, self._gradients, inverses)]
        predicted = sum(shift * inner(v, v) - inner(v, g) for v, g in zip(moves, self._gradients))
        return moves, float(self._layout.sum(predicted))
