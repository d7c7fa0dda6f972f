"""A tensor compressed to a small core and an orthonormal basis per mode (Tucker)."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...core.algebra import Factors
from ...core.seams import Consumer, Problem, Result
from ...machine.arrays import beside, host, inverse
from ...solvers.driver import Job
from ...strategies.starts import SUBSPACE, leading_vectors
from .engine import ALL_ROWS, DenseProblem, Stored
from .products import Products, around

FLOAT64 = np.dtype(np.float64)


@dataclass
class Tucker:
    """A basis of None leaves its mode as it is."""

    core: np.ndarray
    bases: Sequence[np.ndarray | None]

    def project(self, mode: int, factor: np.ndarray) -> np.ndarray:
        basis = self.bases[mode]
        return factor if basis is None else basis.T @ factor

    def lift(self, mode: int, factor: np.ndarray) -> np.ndarray:
        basis = self.bases[mode]
        return factor if basis is None else basis @ factor

    def expand(self, factors: Factors) -> Factors:
        return [self.lift(mode, factor) for mode, factor in enumerate(factors)]


def multiply_axis(data: np.ndarray, axis: int, matrix: np.ndarray, products: Products) -> np.ndarray:
    """Contract one axis with the rows of ``matrix``. The new axis comes first."""
    product = products.contract(around(data, axis, axis), beside(matrix, data).astype(data.dtype, copy=False))
    return product.reshape(matrix.shape[1], *data.shape[:axis], *data.shape[axis + 1 :])


def core_shape(shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
    """A little over the rank holds a tensor of that rank. Real data gains from some more."""
    return tuple(min(n, rank + max(5, rank // 2), math.prod(shape) // n) for n in shape)


def working_bytes(problem: DenseProblem, sizes: Sequence[int]) -> float:
    """What ``compress`` takes: twice its first product, which is the largest."""
    return 2 * problem.stored.data.nbytes * min(size / length for size, length in zip(sizes, problem.shape))


def compress(problem: DenseProblem, sizes: Sequence[int], job: Job) -> Tucker:
    """Sequentially truncated HOSVD, the mode that shrinks most first. The result is on the host."""
    data, modes, unit = problem.stored.data, list(problem.stored.modes), 1 / problem.scale
    products, bases = problem.products, list[np.ndarray | None]([None] * len(modes))
    for mode in sorted(modes[::-1], key=lambda mode: sizes[mode] / problem.shape[mode]):
        if sizes[mode] < problem.shape[mode]:
            axis = modes.index(mode)
            covariance = functools.partial(products.covariance, around(data, axis, axis), unit=unit)
            rounds = 1 if data.size > 1 << 22 else 2
            bases[mode] = basis = leading_vectors(
                covariance, data.shape[axis], sizes[mode], job.rng(SUBSPACE, mode), rounds
            )
            data, unit = multiply_axis(data, axis, basis * unit, products), 1.0
            modes.insert(0, modes.pop(axis))
    return Tucker(np.multiply(host(data).transpose(inverse(modes)), unit, dtype=FLOAT64, order="C"), bases)


def project(stored: Stored, matrices: Sequence[np.ndarray], products: Products) -> np.ndarray:
    """The tensor contracted with a matrix in every mode, the one that shrinks most first."""
    data, modes = stored.data, list(stored.modes)
    for mode in sorted(modes[::-1], key=lambda mode: matrices[mode].shape[1] / len(matrices[mode])):
        axis = modes.index(mode)
        data = multiply_axis(data, axis, matrices[mode], products)
        modes.insert(0, modes.pop(axis))
    return data.transpose(inverse(modes))


def core_problem(core: np.ndarray, rank: int, job: Job) -> DenseProblem:
    return DenseProblem(Stored(core, FLOAT64), rank, Products(job.threads))


class CompressedProblem(Problem):
    """The compressed copy with factors of full length, so that constraints on their rows keep their meaning."""

    def __init__(self, tucker: Tucker, rank: int, job: Job) -> None:
        self.tucker, self.core = tucker, core_problem(tucker.core, rank, job)
        self.shape = tuple(n if basis is None else len(basis) for n, basis in zip(tucker.core.shape, tucker.bases))
        self.name, self.dtype, self.order = "compressed core", FLOAT64, self.core.order
        self.entries, self.norm2 = self.core.entries, self.core.norm2

    def engine(self, factors: Factors) -> _CompressedEngine:
        return _CompressedEngine(self, factors)

    def residual(self, factors: Factors) -> float:
        inside = [self.tucker.project(mode, factor) for mode, factor in enumerate(factors)]
        # The model's part outside the bases, summed over the first mode in which it leaves them.
        outside = 0.0
        for mode, factor in enumerate(factors):
            parts = [*inside[:mode], factor - self.tucker.lift(mode, inside[mode]), *factors[mode + 1 :]]
            outside += np.prod([part.T @ part for part in parts], axis=0).sum()
        return self.core.residual(inside) + max(outside, 0.0)


class _CompressedEngine:
    def __init__(self, problem: CompressedProblem, factors: Factors) -> None:
        self.factors, self._tucker = [np.array(factor, FLOAT64) for factor in factors], problem.tucker
        self._core = problem.core.engine([self._tucker.project(m, factor) for m, factor in enumerate(factors)])

    def changed(self, mode: int) -> None:
        self._core.factors[mode] = self._tucker.project(mode, self.factors[mode])
        self._core.changed(mode)

    def equations(self, mode: int, consume: Consumer[Result]) -> list[Result]:
        return [consume(ALL_ROWS, self._tucker.lift(mode, self._core.mttkrp(mode)), None)]
