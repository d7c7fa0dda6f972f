"""A start for a dense fit under any loss: the least-squares model, which is found in a few of that fit's steps.

Each slice is scaled by the root of its cells' precision, so that least squares weighs them much as the loss does.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..core.algebra import Factors
from ..core.preprocessing import part_of, slice_shape
from ..core.source import Source
from ..engines.cellwise.dense import TILE, DenseCells
from ..engines.cellwise.seam import FLOAT32, Census, Question
from ..engines.resources import Resources
from ..machine.arrays import inverse
from ..machine.memory import NotEnoughMemory
from ..objectives.constraints.nonneg import NonNegative
from ..objectives.losses.base import Loss
from ..objectives.objective import Objective
from . import in_memory
from . import policy_losses as policy
from .loss_settings import first_guess
from .loss_starts import balanced
from .request import Request

LEAST_WORK = 1 << 24  # cells times the rank. With less, the steps that are saved cost no more than the guess
TOL, MAX_ITER = 1e-4, 20  # its optimum is not the loss's, so it need not be reached
FAINT = 1e-3  # of the mean weight: a cell with less may hold anything, so it is left out
REACH, BULK = 8, 0.9  # a robust loss's data is cut off at this many times that quantile of its distance from the median
LEAST_SHARE = 0.03  # of its column's mean: what a non-negative entry is raised to, since a small one is slow to grow


def least_squares_guess(problem: DenseCells, census: Census, request: Request, resources: Resources) -> Factors | None:
    """None where it would not pay, or there is no room for it."""
    copy = FLOAT32.itemsize * problem.entries
    if not _pays(problem, census, request) or copy > resources.room:
        return None
    loss, size = first_guess(request.objective.loss, census), math.sqrt(census.norm2 / census.known)
    roots = _slice_roots(problem, census, loss)
    multipliers = [roots[0] / size, *roots[1:]]
    if not all(((own > 0) & (own < math.inf)).all() for own in multipliers):
        return None
    source = Source(_scaled(problem.source, census, loss, request.weights, multipliers))
    nonneg, left = request.objective.keep_sign, resources.less(copy)
    objective = Objective(len(roots), {mode: (NonNegative(),) for mode in nonneg})
    plain = Request(request.rank, objective, seed=request.seed, tol=TOL, max_iter=MAX_ITER)
    try:
        outcome = in_memory.solve(source, in_memory.plan(source, plain, left), plain, left)
    except NotEnoughMemory:
        return None
    factors = [factor.astype(np.float64) for factor in outcome.factors]
    if not all(factor.any(axis=0).all() for factor in factors):  # a dead component would stay so
        return None
    factors[0] *= outcome.survey.scale
    for mode in nonneg:
        factors[mode] = np.maximum(factors[mode], LEAST_SHARE * factors[mode].mean(axis=0))
    return balanced([factor / own[:, None] for factor, own in zip(factors, multipliers)])


def _pays(problem: DenseCells, census: Census, request: Request) -> bool:
    """Under another link, the expected values are not of the model's rank."""
    large = problem.entries * request.rank >= LEAST_WORK
    suited = request.objective.loss.link == "identity" and 0 < census.norm2 < math.inf
    return large and suited and policy.may_search(request) and not policy.is_thin(request, census)


def _slice_roots(problem: DenseCells, census: Census, loss: Loss) -> list[np.ndarray]:
    """By mode: the root of each slice's mean weight over the variance at its mean, relative to the whole tensor's."""

    def visit(x: np.ndarray, _: np.ndarray, weights: np.ndarray | None) -> tuple[list[float], Any, Any]:
        return ([], x, np.ones_like(x)) if weights is None else ([], x * weights, weights)

    modes, ones = range(len(problem.shape)), [np.ones((length, 1)) for length in problem.shape]
    _, totals, weights = problem.ask(Question("slices", visit, 0, modes, np.zeros((2, 1), int)), ones)
    usual_weight, roots = census.weight / census.known, []
    for mode, length in enumerate(problem.shape):
        cells = census.counts[mode] if census.counts else problem.entries / length
        weight = weights[mode][:, 0] + usual_weight
        means = (totals[mode][:, 0] + usual_weight * census.mean) / weight
        variances = loss.variance(means) / loss.variance(np.array([census.mean]))
        roots.append(np.sqrt(weight / (cells + 1) / usual_weight / variances))
    return roots


def _scaled(
    source: Source, census: Census, loss: Loss, weights: np.ndarray | None, multipliers: list[np.ndarray]
) -> np.ndarray:
    """A copy of the data, times each slice's multiplier."""
    low, high = (-math.inf, math.inf) if loss.mean_is_best else _bounds(census.sample.values)
    copy = np.empty([source.shape[mode] for mode in source.modes], FLOAT32).transpose(inverse(source.modes))
    for box in source.boxes(source.block(TILE)):
        block = source.read(box).astype(np.float64).clip(low, high)
        for mode, own in enumerate(multipliers):
            block *= own[box[mode]].reshape(slice_shape(block.shape, mode))
        if weights is not None:
            faint = weights[part_of(weights.shape, box)] < FAINT * census.weight / census.known
            np.copyto(block, np.nan, where=faint)
        copy[box] = block
    return copy


def _bounds(values: np.ndarray) -> tuple[float, float]:
    """Beyond them, outliers would each take a component."""
    middle = float(np.median(values))
    reach = REACH * float(np.quantile(abs(values - middle), BULK)) or math.inf
    return middle - reach, middle + reach
