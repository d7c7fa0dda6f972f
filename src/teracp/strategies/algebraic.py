"""A start by linear algebra alone. It is exact for a tensor of the model's rank, where random ones may stall."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from ..core.algebra import Factors
from ..engines.dense.compress import compress, core_shape, working_bytes
from ..engines.dense.engine import DenseProblem, Stored
from ..engines.resources import Resources
from .request import PENCIL, SUBSPACE, Request

CORE_COPIES = 2  # beyond those that compressing counts
ROUNDS = 10  # of the power method


def algebraic_start(problem: DenseProblem, request: Request, resources: Resources) -> Factors | None:
    """Merge neighbouring modes into three, compress those, solve the core, and take the modes apart again.

    None unless two of the three can be as long as the rank, and the third longer than 1. A matrix takes its SVD.
    """
    stored, rank = problem.stored, request.rank
    groups = _groups(stored.data.shape, rank)
    if groups is None:
        return None
    shape = tuple(map(math.prod, groups))
    sizes = core_shape(shape, rank)
    needed = working_bytes(shape, problem.dtype.itemsize, sizes, resources.threads.count)
    needed += CORE_COPIES * 8 * math.prod(sizes)
    if needed > min(resources.room, resources.memory):
        return None
    merged = DenseProblem(
        Stored(stored.data.reshape(shape), problem.dtype), rank, problem.products, survey=problem.survey
    )
    tucker = compress(merged, sizes, functools.partial(request.rng, SUBSPACE))
    small = (
        _truncated_svd(tucker.core, rank) if len(shape) == 2 else _diagonalise(tucker.core, rank, request.rng(PENCIL))
    )
    return stored.by_mode(
        [factor for whole, group in zip(tucker.expand(small), groups) for factor in _split(whole.T, group)]
    )


def _groups(lengths: tuple[int, ...], rank: int) -> Sequence[tuple[int, ...]] | None:
    if len(lengths) == 2:
        return [lengths[:1], lengths[1:]] if min(lengths) >= rank else None
    ways = [(lengths[:a], lengths[a:b], lengths[b:]) for a, b in itertools.combinations(range(1, len(lengths)), 2)]
    ways = [way for way in ways if (three := sorted(map(math.prod, way)))[0] > 1 and three[1] >= rank]
    return max(ways, key=lambda way: sorted(map(math.prod, way)), default=None)


def _truncated_svd(matrix: np.ndarray, rank: int) -> Factors:
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    return [left[:, :rank] * values[:rank], right[:rank].T]


def _diagonalise(core: np.ndarray, rank: int, rng: np.random.Generator) -> Factors:
    """The factors of a three-way tensor, from the eigenvectors that two mixtures of its slices share."""
    axes = np.argsort(core.shape, kind="stable")[::-1]
    slices = core.transpose(axes)
    unfoldings = [np.moveaxis(slices, axis, 0).reshape(slices.shape[axis], -1) for axis in range(2)]
    left, right = (np.linalg.eigh(u @ u.T)[1][:, -rank:] for u in unfoldings)
    small = np.einsum("ir,js,ijk->rsk", left, right, slices, optimize=True)
    mixed = small @ (small.reshape(rank * rank, -1).T @ rng.standard_normal((rank * rank, 2)))
    values, vectors = np.linalg.eig(mixed[:, :, 0] @ np.linalg.pinv(mixed[:, :, 1]))
    first = left @ np.where(values.imag < 0, vectors.imag, vectors.real)
    factors = [first, *_split(np.linalg.pinv(first) @ unfoldings[0], slices.shape[1:])]
    return [factors[place] for place in np.argsort(axes)]


def _split(rows: np.ndarray, lengths: Sequence[int]) -> Factors:
    """The factors of rows that each hold a tensor of rank one, or nearly."""
    factors = []
    for length in lengths[:-1]:
        matrices = rows.reshape(len(rows), length, -1)
        rest = matrices[np.arange(len(rows)), np.vecdot(matrices, matrices).argmax(axis=1), None]
        for _ in range(ROUNDS):
            columns = matrices @ rest.mT
            columns /= np.linalg.norm(columns, axis=1, keepdims=True).clip(min=1e-300)
            rest = columns.mT @ matrices
        factors.append(columns[:, :, 0].T)
        rows = rest[:, 0]
    return [*factors, rows.T]
