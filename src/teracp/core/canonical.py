"""From a solver's factors to the one canonical model."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from .algebra import Factors, column_norms, gram, hadamard


def canonical(
    factors: Factors, scale: float, dtype: np.dtype, fixed: Mapping[int, np.ndarray], nonneg: frozenset[int]
) -> tuple[np.ndarray, Factors]:
    """Unit columns, descending weights and fixed signs.

    Fixed modes come back as given, and the components then keep their order. Each column's entry of
    largest magnitude is made positive, except in one free mode, which takes the signs that are left.
    """
    free = [mode for mode in range(len(factors)) if mode not in fixed]
    norms = {mode: column_norms(factors[mode]) for mode in free}
    weights = np.prod(list(norms.values()), axis=0) * scale
    if weights.max() > np.finfo(dtype).max:
        dtype = np.dtype(np.float64)
    order = np.arange(len(weights)) if fixed else np.argsort(-weights, kind="stable")
    signed = [mode for mode in free if mode not in nonneg]
    signs = {mode: _signs(factors[mode]) for mode in signed[1:]}
    if signs:
        signs[signed[0]] = np.prod(list(signs.values()), axis=0)
    result = dict(fixed)
    for mode in free:
        multipliers = signs.get(mode, 1) / np.where(norms[mode] > 0, norms[mode], 1)
        result[mode] = unit = factors[mode].take(order, axis=1).astype(dtype, copy=False)
        unit *= multipliers[order]
        unit[0, norms[mode][order] == 0] = 1
    return weights[order].astype(dtype), [result[mode] for mode in range(len(factors))]


def _signs(factor: np.ndarray) -> np.ndarray:
    return np.where(factor.max(axis=0) * (1 + 1e-6) >= -factor.min(axis=0), 1.0, -1.0)  # a near tie is positive


def divergence(weights: np.ndarray, factors: Factors, norm: float) -> str | None:
    """A warning if two large components nearly cancel: the sign that no best model of this rank exists."""
    large = np.flatnonzero(weights > norm / 2)
    if len(large) < 2:
        return None
    cosines = hadamard([gram(factor[:, large]) for factor in factors])
    lengths = np.sqrt(cosines.diagonal())
    cosines /= np.outer(lengths, lengths)
    a, b = sorted(np.unravel_index(cosines.argmin(), cosines.shape))
    if cosines[a, b] > -0.85:
        return None
    return (
        f"components {large[a]} and {large[b]} are diverging and cancel each other (cosine {cosines[a, b]:.3f}), "
        "so they mean nothing apart: try a lower rank, nonneg or ridge"
    )
