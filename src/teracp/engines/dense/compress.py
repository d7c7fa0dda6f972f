"""A tensor compressed to a small core and an orthonormal basis per mode (Tucker)."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...core.algebra import Factors, leading_vectors
from ...core.seams import Consumer, Problem, Result, Survey
from ...machine.arrays import beside, host, inverse
from ...machine.threads import Threads, shares
from .engine import ALL_ROWS, UNSURVEYED, DenseProblem, Stored
from .gaps import GapsProblem
from .products import LEAST_FIBERS, Products, around
from .residual import panel_bytes

FLOAT64 = np.dtype(np.float64)
LARGE = 1 << 22  # entries above which a second round of subspace iteration costs more than it gains
LARGE_FILLED = 1 << 24  # the same with gaps, whose guesses add noise, and where the mode is not chosen
TALL = 8  # times the other modes together that a long first mode is
QR_ROWS, QR_COPIES = 1 << 13, 4  # of a tall matrix that are factored at a time, and LAPACK's copies of them
BASIS_COPIES, THREAD_COPIES = 10, 3  # of a basis while it is found, LAPACK's included, and in each further thread
CORE_COPIES = 3  # the core, and the nodes of two runs on it

#: A mode's own stream of random numbers.
Randomness = Callable[[int], np.random.Generator]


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


def basis_bytes(shape: Sequence[int], itemsize: int, sizes: Sequence[int], threads: int) -> int:
    """What finding each mode's ``sizes`` leading vectors takes, one mode at a time."""

    def needed(axis: int) -> int:
        length, fibers = shape[axis], math.prod(shape) // shape[axis]
        ways = min(threads, -(-fibers // LEAST_FIBERS) if axis in (0, len(shape) - 1) else fibers)
        copied = min(ways * LEAST_FIBERS, fibers) if 0 < axis < len(shape) - 1 else 0
        return length * (8 * min(sizes[axis], length) * (BASIS_COPIES + THREAD_COPIES * (ways - 1)) + itemsize * copied)

    return max(map(needed, range(len(shape))))


def working_bytes(shape: Sequence[int], itemsize: int, sizes: Sequence[int], threads: int) -> int:
    """What ``compress`` takes: twice its first product, which is the largest, or else the core; and the bases."""
    first = min(math.prod(shape) // length * size for size, length in zip(sizes, shape))
    shrinking = [size if size < length else 0 for size, length in zip(sizes, shape)]
    products = max(2 * itemsize * first, CORE_COPIES * 8 * math.prod(sizes))
    return products + basis_bytes(shape, itemsize, shrinking, threads)


def filled_bytes(shape: Sequence[int], itemsize: int, sizes: Sequence[int], rank: int, threads: int) -> int:
    """What ``compress_filled`` takes."""
    cut = 1 if _shrinks_first(shape, sizes) else len(shape) - 1
    height, width, size = math.prod(shape[:cut]), math.prod(shape[cut:]), sizes[0 if cut == 1 else -1]
    reading = threads * panel_bytes(height, width, itemsize) + itemsize * rank * (height // shape[cut - 1] + 2 * width)
    reading += 8 * width * size * (BASIS_COPIES + THREAD_COPIES * (threads - 1))
    if _shrinks_first(shape, sizes):
        basis = 8 * size * (2 * height + QR_COPIES * min(height, 2 * QR_ROWS))
        return reading + basis + 8 * size * width + working_bytes((size, *shape[1:]), 8, sizes, threads)
    return reading + itemsize * height * size + working_bytes((*shape[:-1], size), itemsize, sizes, threads)


def _shrinks_first(shape: Sequence[int], sizes: Sequence[int]) -> bool:
    """Whether the first axis is so long, and the last shrinks so little, that the first should shrink in its place."""
    tall = len(shape) > 2 and shape[0] >= TALL * math.prod(shape[1:])
    return tall and 2 * sizes[0] <= math.prod(shape[1:-1]) * sizes[-1]


def compress(problem: DenseProblem, sizes: Sequence[int], rng: Randomness) -> Tucker:
    """Sequentially truncated HOSVD, the mode that shrinks most first. The result is on the host."""
    data, modes, unit = problem.stored.data, list(problem.stored.modes), 1 / problem.scale
    products, bases = problem.products, list[np.ndarray | None]([None] * len(modes))
    for mode in sorted(modes[::-1], key=lambda mode: sizes[mode] / problem.shape[mode]):
        if sizes[mode] < problem.shape[mode]:
            axis = modes.index(mode)
            covariance = functools.partial(products.covariance, around(data, axis, axis), unit=unit)
            rounds = 1 if data.size > LARGE else 2
            bases[mode] = basis = leading_vectors(covariance, data.shape[axis], sizes[mode], rng(mode), rounds)
            data, unit = multiply_axis(data, axis, basis * unit, products), 1.0
            modes.insert(0, modes.pop(axis))
    return Tucker(np.multiply(host(data).transpose(inverse(modes)), unit, dtype=FLOAT64, order="C"), bases)


def compress_filled(problem: GapsProblem, guess: Factors, sizes: Sequence[int], rng: Randomness) -> Tucker:
    """The same with the model ``guess`` in the gaps. One mode shrinks as they are filled."""
    stored, shape = problem.stored, problem.stored.data.shape
    rounds = 1 if problem.entries > LARGE_FILLED else 3
    if _shrinks_first(shape, [sizes[mode] for mode in stored.modes]):
        mode, filled = stored.modes[0], problem.filled(guess, 1)
        across = leading_vectors(filled.covariance, math.prod(shape[1:]), sizes[mode], rng(mode), rounds + 1)
        basis = host(filled.times(across)).astype(FLOAT64, copy=False)
        shrunk = (_orthonormalise(basis) @ across.T).reshape(-1, *shape[1:])
        kept, products = Stored(shrunk.transpose(inverse(stored.modes)), FLOAT64), Products(problem.products.threads)
    else:
        mode, filled = stored.modes[-1], problem.filled(guess, len(shape) - 1)
        length, size = shape[-1], sizes[mode]
        basis = leading_vectors(filled.covariance, length, size, rng(mode), rounds) if size < length else np.eye(length)
        shrunk = filled.times(basis).reshape(*shape[:-1], size)
        kept, products = Stored(shrunk.transpose(inverse(stored.modes)), problem.dtype), problem.products
    tucker = compress(DenseProblem(kept, 1, products, survey=UNSURVEYED), sizes, rng)
    return Tucker(tucker.core, [basis if other == mode else own for other, own in enumerate(tucker.bases)])


def _orthonormalise(tall: np.ndarray) -> np.ndarray:
    """Overwrite a matrix with the Q of its QR factors, and return R. NumPy's own would hold four copies."""
    parts, triangles = shares(len(tall), max(len(tall) // max(QR_ROWS, tall.shape[1]), 1)), []
    for rows in parts:
        tall[rows], triangle = np.linalg.qr(tall[rows])
        triangles.append(triangle)
    turns, triangle = np.linalg.qr(np.vstack(triangles))
    for rows, turn in zip(parts, np.split(turns, len(parts))):
        tall[rows] = tall[rows] @ turn
    return triangle


def project(stored: Stored, matrices: Sequence[np.ndarray], products: Products) -> np.ndarray:
    """The tensor contracted with a matrix in every mode, the one that shrinks most first."""
    data, modes = stored.data, list(stored.modes)
    for mode in sorted(modes[::-1], key=lambda mode: matrices[mode].shape[1] / len(matrices[mode])):
        axis = modes.index(mode)
        data = multiply_axis(data, axis, matrices[mode], products)
        modes.insert(0, modes.pop(axis))
    return data.transpose(inverse(modes))


def core_problem(core: np.ndarray, rank: int, threads: Threads) -> DenseProblem:
    return DenseProblem(Stored(core, FLOAT64), rank, Products(threads))


class CompressedProblem(Problem):
    """The compressed copy with factors of full length, so that constraints on their rows keep their meaning."""

    def __init__(self, tucker: Tucker, rank: int, scale: float, threads: Threads) -> None:
        self.tucker, self.core = tucker, core_problem(tucker.core, rank, threads)
        self.shape = tuple(n if basis is None else len(basis) for n, basis in zip(tucker.core.shape, tucker.bases))
        self.name, self.dtype, self.order = "compressed core", FLOAT64, self.core.order
        self.entries, self.survey = self.core.entries, Survey(self.core.norm2, scale)

    def engine(self, factors: Factors) -> _CompressedEngine:
        return _CompressedEngine(self, factors)

    def covariance(self, mode: int) -> Callable[[np.ndarray], np.ndarray]:
        inside = self.core.covariance(mode)
        return lambda basis: self.tucker.lift(mode, inside(self.tucker.project(mode, basis)))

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
