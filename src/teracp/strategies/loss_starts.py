"""Starting points for any loss, and the moves that lead out of a poor optimum."""

from __future__ import annotations

import math

import numpy as np

from ..core.algebra import Factors, balancing, column_norms, evaluate, gram, hadamard
from ..objectives.criterion import Criterion
from .request import Request

LEAST_SHARE = 1e-9  # of its column's largest: what a given entry is raised to, since zero could never grow
SPLIT = 0.8  # the most by which a split's halves differ from their mean, as a share of it


def typical_entry(criterion: Criterion) -> float:
    """The size of a model's entries."""
    loss, census = criterion.loss, criterion.census
    if loss.positive:
        return criterion.baseline.entry
    if loss.link != "identity":
        return max(abs(criterion.baseline.entry), 1.0)
    if criterion.problem.zeros or not len(census.sample.values):
        return math.sqrt(census.norm2 / census.known)
    return float(np.median(abs(census.sample.values))) or math.sqrt(census.norm2 / census.known)


def random_start(criterion: Criterion, request: Request, rng: np.random.Generator) -> Factors:
    shape, rank, nonneg = criterion.problem.shape, request.rank, request.objective.keep_sign
    size = (typical_entry(criterion) / rank) ** (1 / len(shape))
    factors = []
    for mode, length in enumerate(shape):
        draws = rng.random((length, rank), np.float32)
        draws += 0.05 if mode in nonneg else -0.3
        factors.append(np.multiply(draws, 2 * size, dtype=np.float64))
    return factors


def given_start(criterion: Criterion, request: Request, rng: np.random.Generator) -> Factors:
    """``init``, made feasible. The rows that it lacks are drawn."""
    assert request.given is not None
    objective, factors = request.objective, []
    for factor in request.given:
        factor, lacking = factor.astype(np.float64), np.isnan(factor[:, 0])
        sizes = abs(factor[~lacking]).mean(axis=0) if not lacking.all() else 1.0
        factor[lacking] = sizes * (0.5 + rng.random((np.count_nonzero(lacking), request.rank)))
        factors.append(factor)
    if criterion.loss.positive and (negative := [mode for mode in objective.fixed if (factors[mode] < 0).any()]):
        raise ValueError(
            f"the {criterion.loss.name} loss needs non-negative factors, but fixed mode {negative[0]} is not"
        )
    factors = objective.feasible(factors)
    for mode in objective.keep_sign:
        peaks = factors[mode].max(axis=0)
        factors[mode] = np.maximum(factors[mode], LEAST_SHARE * np.where(peaks > 0, peaks, peaks.max() or 1))
    return factors if objective.fixed or criterion.holdout else balanced(factors)


def balanced(factors: Factors) -> Factors:
    """With entries of one size in all the columns of a component."""
    sizes = np.array([column_norms(factor) / math.sqrt(len(factor)) for factor in factors])
    return [factor * multipliers for factor, multipliers in zip(factors, balancing(sizes))]


def jittered(factors: Factors, request: Request, rng: np.random.Generator, size: float) -> Factors:
    """A strong prior makes components alike, and only noise parts them again."""
    moved = list(factors)
    for mode in request.objective.free:
        noise = rng.uniform(-0.2, 0.2, factors[mode].shape)
        moved[mode] = factors[mode] + noise * (factors[mode] if mode in request.objective.keep_sign else size)
    return moved


def redrawn(criterion: Criterion, request: Request, factors: Factors, rng: np.random.Generator) -> Factors:
    """One component is given up, and begins again: as half of another, or around a cell that is fitted badly."""
    factors = [factor.astype(np.float64) for factor in factors]
    grams = hadamard([gram(factor) for factor in factors])
    sizes = np.sqrt(grams.diagonal()) + np.finfo(float).tiny ** 0.25
    masses = hadamard([abs(factor).sum(axis=0) for factor in factors]) + np.finfo(float).tiny
    lost = rng.permutation(np.argsort(masses)[: rng.integers(1, len(sizes) + 1)])[0]
    if not criterion.loss.positive:
        for factor, fresh in zip(factors, random_start(criterion, request, rng)):
            factor[:, lost] = fresh[:, 0] / 2
        return factors
    likeness = grams[lost] / sizes
    likeness[lost] = -np.inf
    _merge(factors, lost, int(likeness.argmax()))
    if rng.random() < 0.5:
        masses[lost] = 0
        _split(factors, lost, rng.choice(len(masses), p=masses / masses.sum()), rng)
    else:
        _seed(criterion, factors, lost, rng)
    return balanced(factors)


def _merge(factors: Factors, lost: int, heir: int) -> None:
    """The heir gets the marginals of the two together."""
    pair = [lost, heir]
    masses = hadamard([factor[:, pair].sum(axis=0) for factor in factors])
    for factor in factors:
        factor[:, heir] = (factor[:, pair] / factor[:, pair].sum(axis=0)) @ (masses / masses.sum())
    factors[0][:, heir] *= masses.sum()


def _split(factors: Factors, new: int, parent: int, rng: np.random.Generator) -> None:
    factors[0][:, parent] /= 2
    for factor in factors:
        tilt = SPLIT * rng.uniform(-1, 1, len(factor))
        factor[:, new] = factor[:, parent] * (1 + tilt)
        factor[:, parent] *= 1 - tilt


def _seed(criterion: Criterion, factors: Factors, new: int, rng: np.random.Generator) -> None:
    coords, values, weights = criterion.census.sample
    rank = factors[0].shape[1]
    some = rng.integers(len(values), size=256)
    entries = evaluate(factors, coords[some], (np.arange(rank) != new).astype(np.float64))
    shortfalls = weights[some] * criterion.loss.deviance(values[some], entries) * (entries < values[some]) + 1e-300
    cell = coords[rng.choice(some, p=shortfalls / shortfalls.sum())]
    mass = hadamard([factor.sum(axis=0) for factor in factors]).mean()
    for factor, row in zip(factors, cell):
        column = (factor / factor.sum(axis=0)).mean(axis=1)
        column[row] += 0.5
        factor[:, new] = column / column.sum()
    factors[0][:, new] *= mass / 4
