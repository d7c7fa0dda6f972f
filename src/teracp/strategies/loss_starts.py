"""Starting points for any loss."""

from __future__ import annotations

import math

import numpy as np

from ..core.algebra import Factors, balancing, column_norms, hadamard
from ..objectives.criterion import Criterion
from . import policy_losses as policy
from .request import Request

LEAST_SHARE = 1e-9  # of its column's largest: what a given entry is raised to, since zero could never grow
JITTER = 0.7  # of an entry. With 0.2, a third of small fits stayed at one component
REVIVED = 0.05  # of the largest component
SIGNED = 0.6  # entries of any sign are drawn from minus this to 2 minus this, since most data has a mean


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


def first_point(criterion: Criterion, request: Request, number: int) -> Factors:
    """``init`` is the first start. The others keep only its fixed factors."""
    rng = request.rng(number)
    if request.given is not None and number == 0:
        return given_start(criterion, request, rng)
    drawn = random_start(criterion, request, rng)
    for mode in request.objective.fixed:
        assert request.given is not None
        drawn[mode] = request.given[mode].astype(np.float64)
    return drawn


def random_start(criterion: Criterion, request: Request, rng: np.random.Generator, spread: float = 0.0) -> Factors:
    """``spread`` is as in ``policy.spread_of_start``, which gives the default."""
    shape, rank, nonneg = criterion.problem.shape, request.rank, request.objective.keep_sign
    size = (typical_entry(criterion) / rank) ** (1 / len(shape))
    spread, factors = spread or policy.spread_of_start(criterion), []
    for mode, length in enumerate(shape):
        width, least = (2 * spread, 1 - spread) if mode in nonneg else (2, -SIGNED)
        draws = rng.random((length, rank), policy.precision(request, criterion.census, shape))
        draws *= width * size
        draws += least * size
        factors.append(draws)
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
    return factors if objective.fixed else balanced(factors)


def balanced(factors: Factors) -> Factors:
    """With entries of one size in all the columns of a component."""
    sizes = np.array([column_norms(factor) / math.sqrt(len(factor)) for factor in factors])
    return [factor * multipliers for factor, multipliers in zip(factors, balancing(sizes))]


def jittered(factors: Factors, request: Request, rng: np.random.Generator, size: float) -> Factors:
    """A strong prior makes components alike, and only noise parts them again. Those that it has killed are revived."""
    moved, first = list(factors), request.objective.free[0]
    sizes = hadamard([column_norms(factor) for factor in factors]) + np.finfo(float).tiny
    for mode in request.objective.free:
        noise = rng.uniform(-JITTER, JITTER, factors[mode].shape)
        moved[mode] = factors[mode] + noise * (factors[mode] if mode in request.objective.keep_sign else size)
    if first in request.objective.keep_sign and not request.objective.fixed and (sizes < REVIVED * sizes.max()).any():
        moved[first] = moved[first] * np.maximum(REVIVED * sizes.max() / sizes, 1)
        return balanced(moved)
    return moved


def redrawn(criterion: Criterion, request: Request, factors: Factors, rng: np.random.Generator) -> Factors:
    """With one component drawn anew: a small one, more often than not."""
    factors = [factor.astype(np.float64) for factor in factors]
    sizes = hadamard([column_norms(factor) for factor in factors])
    lost = rng.choice(np.argsort(sizes)[: rng.integers(1, len(sizes) + 1)])
    for factor, fresh in zip(factors, random_start(criterion, request.but(rank=1), rng)):
        factor[:, lost] = fresh[:, 0] / 2
    return factors
