"""Small algebra on factor matrices. Results live where the arguments do."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..machine.arrays import CACHE_BYTES, namespace, on_card, scratch
from ..machine.threads import spans

Factors = list[np.ndarray]

NARROW = 8  # columns, up to which NumPy spends longer on starting a row than on its arithmetic


def khatri_rao(matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Column-wise Kronecker product. The last matrix's row varies fastest."""
    if len(matrices) == 1:
        return matrices[0]
    half = len(matrices) // 2
    left, right = khatri_rao(matrices[:half]), khatri_rao(matrices[half:])
    if right.shape[1] <= NARROW and left.dtype == right.dtype and not on_card(left):
        product = left.repeat(len(right), axis=0)
        wide = product.reshape(len(left), right.size)
        wide *= right.ravel()
        return product
    return (left[:, None, :] * right).reshape(-1, right.shape[1])


def hadamard(matrices: Iterable[np.ndarray], skip: int | None = None) -> np.ndarray:
    """Element-wise product of all the matrices but one."""
    return functools.reduce(np.multiply, [m for place, m in enumerate(matrices) if place != skip])


def gram(matrix: np.ndarray) -> np.ndarray:
    """``matrix.T @ matrix`` in float64."""
    if matrix.nbytes > CACHE_BYTES and matrix.dtype.itemsize < 8 and len(matrix) > 1024 and not on_card(matrix):
        return np.sum([gram(matrix[rows]) for rows in spans(len(matrix), 1024)], axis=0)
    wide = matrix.astype(np.float64, copy=False)
    return wide.T @ wide


def inner(a: np.ndarray, b: np.ndarray) -> Any:
    """Sum of the products of two matrices' entries, in float64."""
    return np.vdot(a.astype(np.float64, copy=False), b.astype(np.float64, copy=False))


def times(rows: np.ndarray, grams: np.ndarray) -> np.ndarray:
    """Each row times a symmetric matrix: one for all rows, or one for each."""
    return rows @ grams if grams.ndim == 2 else (grams @ rows[:, :, None])[:, :, 0]


def column_norms(matrix: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ir,ir->r", matrix, matrix, dtype=np.float64))


def column_extremes(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least and greatest entry. NumPy is slow along short rows, so many are laid side by side."""
    abreast = 1024 // matrix.shape[1]
    if 1 < abreast < len(matrix) // 4 and matrix.flags.c_contiguous:
        whole = len(matrix) // abreast * abreast
        wide = matrix[:whole].reshape(whole // abreast, -1)
        ends = np.reshape([wide.min(axis=0), wide.max(axis=0)], (-1, matrix.shape[1]))
        matrix = np.concatenate([ends, matrix[whole:]])
    return matrix.min(axis=0), matrix.max(axis=0)


def balancing(norms: np.ndarray) -> np.ndarray:
    """Multipliers that give a component's columns equal norms. ``norms`` is (modes, rank)."""
    logs = np.log(np.where((norms > 0).all(axis=0), norms, 1.0))
    return np.exp(logs.mean(axis=0) - logs)


def reconstruct(factors: Sequence[np.ndarray]) -> np.ndarray:
    """The dense tensor of a model."""
    shape = [len(factor) for factor in factors]
    cut = min(range(1, len(shape)), key=lambda cut: math.prod(shape[:cut]) + math.prod(shape[cut:]))
    return (khatri_rao(factors[:cut]) @ khatri_rao(factors[cut:]).T).reshape(shape)


def evaluate(factors: Sequence[np.ndarray], coords: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A model's entries at ``coords``, in the precision of ``weights``."""
    entries = namespace(weights).empty(len(coords), weights.dtype)
    for part in spans(len(coords), scratch(weights) // weights.nbytes):
        terms = factors[0][coords[part, 0]] * weights
        for mode in range(1, len(factors)):
            terms *= factors[mode][coords[part, mode]]
        entries[part] = terms.sum(axis=1)
    return entries


def peak(values: np.ndarray) -> float:
    """The largest magnitude, without a temporary."""
    return max(float(values.max(initial=0)), -float(values.min(initial=0)))


def safe_scale(largest: float, dtype: np.dtype) -> float:
    """A power of two to divide data by so that its squares neither overflow nor vanish; 1 if they do not."""
    exponent, reach = math.frexp(largest)[1], int(np.finfo(dtype).maxexp)
    return 1.0 if abs(exponent) < reach // 8 else 2.0 ** min(max(exponent, 28 - reach), reach - 28)


def leading_vectors(
    covariance: Callable[[np.ndarray], np.ndarray], length: int, count: int, rng: np.random.Generator, rounds: int
) -> np.ndarray:
    """Orthonormal columns near the leading eigenvectors of ``covariance``, by subspace iteration."""
    exact = length <= count * rounds
    basis = np.eye(length) if exact else np.linalg.qr(rng.standard_normal((length, count)))[0]
    for _ in range(0 if exact else rounds - 1):
        basis = np.linalg.qr(covariance(basis))[0]
    return np.linalg.svd(covariance(basis), full_matrices=False)[0][:, :count]


def least_loss(factors: Factors) -> float:
    """A lower bound on the squared error of replacing a model by one of lower rank.

    It is the last squared singular value of an unfolding. While the residual is smaller than this,
    the residual cannot hide a component that is worth more than one that the model has.
    """
    return least_loss_of([gram(factor) for factor in factors])


def least_loss_of(grams: Sequence[np.ndarray]) -> float:
    """The same from the factors' Gram matrices."""
    products = (hadamard(grams, skip=mode) @ own for mode, own in enumerate(grams))
    return max(float(np.linalg.eigvals(product).real.min()) for product in products)
