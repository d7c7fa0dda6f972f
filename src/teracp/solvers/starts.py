"""Starting points."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..algebra import Factors, column_norms
from ..machine.threads import spans
from ..seams import Problem
from .driver import Job

RANDOM, SUBSPACE, PENCIL, SKETCH, REPLICAS = range(5)  # purposes of random streams


def starting_point(problem: Problem, job: Job, number: int) -> Factors:
    """Start ``number``: the one that ``init`` asks for comes first, and the rest are random."""
    given = job.init if isinstance(job.init, list) else None
    if given is not None and number == 0:
        factors = [_owned(problem, mode, factor) for mode, factor in enumerate(given)]
    elif job.init == "hosvd" and number == 0:
        factors = hosvd_start(problem, job)
    else:
        factors = [_random_factor(problem, job, number, mode) for mode in range(len(problem.shape))]
    for mode, factor in enumerate(factors):
        if given is not None and mode in job.constraints.fixed:
            factors[mode] = _owned(problem, mode, given[mode])
            continue
        if given is None or number:
            norms = np.sqrt(problem.layout.sum(column_norms(factor) ** 2))
            factor /= np.where(norms > 0, norms, 1.0)
        else:  # a given model keeps its components' proportions, and the solver finds its size
            factor = factor / (np.abs(given[mode]).max() or 1.0)
            factor /= np.sqrt(problem.layout.sum(column_norms(factor) ** 2).max()) or 1.0
        factors[mode] = np.abs(factor) if mode in job.constraints.nonneg else factor
    return factors


def _owned(problem: Problem, mode: int, factor: np.ndarray) -> np.ndarray:
    rows = problem.layout.owned(mode)
    return factor if rows is None else factor[rows]


def _random_factor(problem: Problem, job: Job, number: int, mode: int) -> np.ndarray:
    """Uniform entries that depend on the seed, the start, the mode and the global row alone.

    Every other start is centred on zero: data of mixed signs is nearly orthogonal to positive ones.
    """
    rng, rows, length = job.rng(RANDOM, number, mode), problem.layout.owned(mode), problem.shape[mode]
    if rows is None:
        factor = rng.random((length, job.rank))
    else:
        factor = np.empty((len(rows), job.rank))
        for part in spans(length, 1 << 14):
            low, high = np.searchsorted(rows, [part.start, part.stop])
            factor[low:high] = rng.random((part.stop - part.start, job.rank))[rows[low:high] - part.start]
    if number % 2 and mode not in job.constraints.nonneg:
        factor -= 0.5
    return factor


def leading_vectors(
    covariance: Callable[[np.ndarray], np.ndarray], length: int, count: int, rng: np.random.Generator, rounds: int
) -> np.ndarray:
    """Orthonormal columns near the leading eigenvectors of ``covariance``, by subspace iteration."""
    exact = length <= count * rounds
    basis = np.eye(length) if exact else np.linalg.qr(rng.standard_normal((length, count)))[0]
    for _ in range(0 if exact else rounds - 1):
        basis = np.linalg.qr(covariance(basis))[0]
    return np.linalg.svd(covariance(basis), full_matrices=False)[0][:, :count]


def hosvd_start(problem: Problem, job: Job) -> Factors:
    """Each mode's leading singular vectors, and random columns where the rank exceeds its length."""
    factors = []
    for mode, length in enumerate(problem.shape):
        rng = job.rng(SUBSPACE, mode)
        vectors = leading_vectors(problem.covariance(mode), length, job.rank + 8, rng, rounds=4)[:, : job.rank]
        factors.append(np.hstack([vectors, rng.standard_normal((length, job.rank - vectors.shape[1]))]))
    return factors


def algebraic_start(core: np.ndarray, rank: int, rng: np.random.Generator) -> Factors | None:
    """Diagonalise two mixtures of a small tensor's slices together: exact for a tensor of that rank.

    None unless the order is at least 3 and two modes are as long as the rank.
    """
    first, second, *rest = axes = np.argsort(core.shape, kind="stable")[::-1]
    slices = core.transpose(axes).reshape(core.shape[first], core.shape[second], -1)
    if not rest or core.shape[second] < rank or slices.shape[2] < 2:
        return None
    unfoldings = [np.moveaxis(slices, axis, 0).reshape(slices.shape[axis], -1) for axis in range(2)]
    left, right = (np.linalg.eigh(u @ u.T)[1][:, -rank:] for u in unfoldings)
    small = np.einsum("ir,js,ijk->rsk", left, right, slices, optimize=True)
    mixed = small @ (small.reshape(rank * rank, -1).T @ rng.standard_normal((rank * rank, 2)))
    values, vectors = np.linalg.eig(mixed[:, :, 0] @ np.linalg.pinv(mixed[:, :, 1]))
    factors = {first: left @ np.where(values.imag < 0, vectors.imag, vectors.real)}
    # Each row that is left is one component's rank-one tensor in the other modes.
    remainder = np.linalg.pinv(factors[first]) @ unfoldings[0]
    for mode in axes[1:-1]:
        u, s, vt = np.linalg.svd(remainder.reshape(rank, core.shape[mode], -1), full_matrices=False)
        factors[mode], remainder = u[:, :, 0].T, s[:, :1] * vt[:, 0]
    factors[axes[-1]] = remainder.T
    return [factors[mode] for mode in range(core.ndim)]
