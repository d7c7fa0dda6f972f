"""Starting points."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from ..core.algebra import Factors, column_norms
from ..core.seams import Problem
from ..machine.threads import spans
from ..solvers.driver import Job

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


def starting_points(problem: Problem, job: Job, count: int = 1) -> Iterator[Factors]:
    """``count`` applies unless the user named a number."""
    return (starting_point(problem, job, number) for number in range(job.starts or count))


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


def constrained(factors: Factors, job: Job) -> Factors:
    """A free model as a start: in a non-negative mode, each column keeps its larger side."""
    factors, signed = list(factors), sorted(set(range(len(factors))) - job.constraints.nonneg)
    for mode in job.constraints.nonneg:
        signs = np.where((factors[mode] * np.abs(factors[mode])).sum(axis=0) < 0, -1.0, 1.0)
        factors[mode] = (factors[mode] * signs).clip(min=0)
        if signed:
            factors[signed[0]] = factors[signed[0]] * signs
    return factors
