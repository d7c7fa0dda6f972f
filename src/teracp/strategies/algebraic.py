"""A start by linear algebra alone. It is exact for a tensor of the model's rank, where random ones may stall."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ..core.algebra import Factors
from ..engines.dense.compress import compress, core_shape, working_bytes
from ..engines.dense.engine import DenseProblem, Stored
from ..solvers.driver import Job
from .starts import PENCIL

ROUNDS = 10  # of the power method


def algebraic_start(problem: DenseProblem, job: Job) -> Factors | None:
    """Merge neighbouring modes into three, compress those, solve the core, and take the modes apart again.

    None unless two of the three can be as long as the rank, and the third longer than 1.
    """
    stored, rank = problem.stored, job.rank
    lengths = stored.data.shape
    ways = [(lengths[:a], lengths[a:b], lengths[b:]) for a, b in itertools.combinations(range(1, len(lengths)), 2)]
    ways = [way for way in ways if (three := sorted(map(math.prod, way)))[0] > 1 and three[1] >= rank]
    if not ways:
        return None
    groups = max(ways, key=lambda way: sorted(map(math.prod, way)))
    shape = tuple(map(math.prod, groups))
    data, sizes = Stored(stored.data.reshape(shape), problem.dtype), core_shape(shape, rank)
    three_way = DenseProblem(data, rank, problem.products, norm2=problem.norm2, scale=problem.scale)
    if working_bytes(three_way, sizes) + 32 * math.prod(sizes) > min(job.room, job.memory):
        return None
    tucker = compress(three_way, sizes, job)
    merged = tucker.expand(_diagonalise(tucker.core, rank, job.rng(PENCIL)))
    by_axis = [factor for whole, group in zip(merged, groups) for factor in _split(whole.T, group)]
    return [by_axis[axis] for axis in problem.axis_of]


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
