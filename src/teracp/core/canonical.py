"""From a solver's factors to the one canonical model."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from ..machine.threads import SERIAL, Threads, spans
from .algebra import Factors, column_extremes, column_norms, gram, hadamard

BLOCK_NUMBERS = 1 << 16  # of a factor, that stay in cache
SHARED_NUMBERS = 1 << 20  # in all the factors, from which threads repay their waking
CANCELLING = -0.85  # the cosine between two components below which they mean nothing apart


class Canonical(NamedTuple):
    weights: np.ndarray
    factors: Factors
    multipliers: np.ndarray  #: (modes, rank): what the solver's columns were multiplied by
    order: np.ndarray  #: the solver's number of each component


def canonical(
    factors: Factors,
    scale: float,
    dtype: np.dtype,
    fixed: Mapping[int, np.ndarray],
    keep_sign: Collection[int] = (),
    keep_scale: Collection[int] = (),
    threads: Threads = SERIAL,
) -> Canonical:
    """Unit columns, descending weights and fixed signs, but in the modes that must keep theirs.

    Fixed modes come back as given, and the components then keep their order. Each column's entry of
    largest magnitude is made positive, except in one free mode, which takes the signs that are left.
    """
    free = [mode for mode in range(len(factors)) if mode not in fixed]
    threads = threads if sum(factor.size for factor in factors) >= SHARED_NUMBERS else SERIAL
    norms = np.ones((len(factors), factors[0].shape[1]))
    for mode in set(free) - set(keep_scale):
        norms[mode] = np.linalg.norm(threads.map(column_norms, _blocks(factors[mode])), axis=0)
    weights = _weights(norms, scale)
    if weights.max() > np.finfo(dtype).max:
        dtype = np.dtype(np.float64)
    order = np.arange(len(weights)) if fixed else np.argsort(-weights, kind="stable")
    signs = np.ones_like(norms)
    signed = [mode for mode in free if mode not in keep_sign]
    for mode in signed[1:]:
        signs[mode] = _signs(factors[mode], threads)
        signs[signed[0]] *= signs[mode]
    multipliers = signs / np.where(norms > 0, norms, 1)
    result = dict(fixed)
    for mode in free:
        result[mode] = _reordered(factors[mode], order, multipliers[mode, order], dtype, threads)
        result[mode][0, norms[mode, order] == 0] = 1
    return Canonical(weights[order].astype(dtype), [result[mode] for mode in range(len(factors))], multipliers, order)


def _weights(norms: np.ndarray, scale: float) -> np.ndarray:
    with np.errstate(over="ignore"):
        weights = norms.prod(axis=0) * scale
    if np.isinf(weights).any():
        raise ValueError("the model's weights are too large for float64: divide the data by a constant")
    return weights


def _blocks(factor: np.ndarray) -> list[np.ndarray]:
    return [factor[rows] for rows in spans(len(factor), BLOCK_NUMBERS // factor.shape[1])]


def _reordered(
    factor: np.ndarray, order: np.ndarray, multipliers: np.ndarray, dtype: np.dtype, threads: Threads
) -> np.ndarray:
    def fill(blocks: tuple[np.ndarray, np.ndarray]) -> None:
        np.multiply(blocks[0].take(order, axis=1), multipliers, out=blocks[1])

    result = np.empty(factor.shape, dtype)
    threads.map(fill, list(zip(_blocks(factor), _blocks(result))))
    return result


def _signs(factor: np.ndarray, threads: Threads) -> np.ndarray:
    least, greatest = column_extremes(np.vstack(list(itertools.chain(*threads.map(column_extremes, _blocks(factor))))))
    return np.where(greatest * (1 + 1e-6) >= -least, 1.0, -1.0)  # a near tie is positive


def divergence(weights: np.ndarray, factors: Factors, norm: float) -> str | None:
    """A warning if two large components nearly cancel: the sign that no best model of this rank exists."""
    large = np.flatnonzero(weights > norm / 2)
    if len(large) < 2:
        return None
    cosines = hadamard([gram(factor[:, large]) for factor in factors])
    lengths = np.sqrt(cosines.diagonal())
    cosines /= np.outer(lengths, lengths)
    a, b = sorted(np.unravel_index(cosines.argmin(), cosines.shape))
    if cosines[a, b] > CANCELLING:
        return None
    return (
        f"components {large[a]} and {large[b]} are diverging and cancel each other (cosine {cosines[a, b]:.3f}), "
        "so they mean nothing apart: try a lower rank, nonneg or ridge"
    )
