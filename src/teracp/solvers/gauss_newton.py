"""The Gauss-Newton step, for factors without constraints."""

from __future__ import annotations

import numpy as np

from ..core.algebra import Factors, hadamard, inner
from ..core.seams import Layout, Problem
from ..machine.arrays import beside, host

QUICK, THOROUGH = (40, 1e-4), (300, 1e-10)  # conjugate gradients: most iterations, and fall in energy
SPANNED = 1e-13  # the least eigenvalue, of a factor's cosines, whose direction is more than rounding
LEAST_SHARE = 1e-6  # stands in for the known share of a slice that has none


class NewtonModel:
    """Where cells are missing, the curvature is taken to be that of a weight on each cell: the product of one
    for each of its slices, which together give every slice its known share. That is the curvature of complete data,
    with each factor row scaled. The gradient is exact, so the optimum is the true one.
    """

    def __init__(self, problem: Problem, factors: Factors, gradients: Factors) -> None:
        self._factors, self._roots = factors, None
        if coverage := problem.coverage:
            common = coverage.share ** (1 / len(factors) - 1)
            shares = (coverage.shares(mode).clip(min=LEAST_SHARE) for mode in range(len(factors)))
            self._roots = [np.sqrt(common * share)[:, None] for share in shares]
            factors = [factor * roots for factor, roots in zip(factors, self._roots)]
            gradients = [gradient / roots for gradient, roots in zip(gradients, self._roots)]
        self._system = _System(factors, gradients, problem.layout)

    def solve(self, damping: float, thorough: bool) -> tuple[Factors, float]:
        moves, predicted = self._system.solve(damping, *(THOROUGH if thorough else QUICK))
        for move, roots in zip(moves, self._roots or ()):
            move /= roots
        return [factor + move for factor, move in zip(self._factors, moves)], predicted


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
        spanned = values > SPANNED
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
