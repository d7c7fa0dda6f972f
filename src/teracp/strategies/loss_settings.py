"""What a fit must choose before its objective is one function: the loss's own settings, and the prior's strength."""

from __future__ import annotations

import math

import numpy as np

from ..core.algebra import Factors, evaluate
from ..engines.cellwise.seam import Census, Holdout
from ..objectives.criterion import Criterion
from ..objectives.losses.base import Loss
from ..objectives.shrinkage import Anchors, Pseudocounts, Shrinkage
from . import loss_starts as starts
from . import policy_losses as policy
from .loss_search import Fitter
from .request import HOLDOUT, Request


def first_guess(loss: Loss, census: Census) -> Loss:
    """The settings that suit a constant model."""
    _, values, weights = census.sample
    if loss.settled:
        return loss
    if not len(values):
        values, weights = np.array([census.mean]), np.ones(1)
    middle = census.mean if loss.mean_is_best else np.median(values)
    return loss.estimated(values, loss.best(np.full_like(values, middle)), weights)


def with_weak_priors(criterion: Criterion, request: Request) -> Criterion:
    """A ridge, if it was asked for, and for a positive loss just enough to keep every rate above zero."""
    objective, priors = request.objective, list[Shrinkage]()
    if request.shrinkage:
        priors.append(request.shrinkage)
    elif criterion.loss.positive:
        per_cell = criterion.baseline.unit / max(criterion.census.nonzeros, 1)
        priors.append(Pseudocounts(policy.pseudocount(request, criterion.census, per_cell)))
    if ridge := sum(constraint.curvature for constraint in objective.of(objective.free[0])):
        priors.append(Anchors(ridge))
    return criterion.but(priors=tuple(priors))


def estimate(fitter: Fitter, factors: Factors) -> Loss:
    coords, values, weights = fitter.criterion.census.sample
    loss = fitter.criterion.loss
    if not len(values):
        return loss
    entries = evaluate(factors, coords, np.ones(fitter.request.rank))
    return fitter.criterion.problem.layout.agree(loss.estimated(values, entries, weights))


def are_alike(one: Loss, other: Loss) -> bool:
    pairs = zip(one.settings.values(), other.settings.values())
    return all(a == b or (isinstance(a, float) and math.isclose(a, b, rel_tol=policy.SETTLED_WITHIN)) for a, b in pairs)


def with_estimates(fitter: Fitter, factors: Factors) -> tuple[Fitter, Factors]:
    """Take a few steps and estimate the loss's settings, in turn, until they rest."""
    steps = min(policy.STEPS_PER_ESTIMATE, fitter.request.max_iter)
    for _ in range(min(policy.ESTIMATES, fitter.request.max_iter // steps)):
        run = fitter.run(factors, max_iter=steps)
        factors, loss = run.step.factors, estimate(fitter, run.step.factors)
        if run.stop_reason == "interrupted" or are_alike(loss, fitter.criterion.loss):
            break
        fitter = fitter.under(fitter.criterion.but(loss=loss))
    return fitter, factors


def with_chosen_prior(fitter: Fitter, factors: Factors) -> tuple[Fitter, Factors]:
    """Weaken the prior, from one that leaves a constant model, for as long as held-out cells gain by it."""
    criterion, request = fitter.criterion, fitter.request
    rng = request.rng(HOLDOUT, 0, 0)
    keys = [rng.integers(256, size=length, dtype=np.uint8) for length in criterion.problem.shape]
    training, held = (criterion.but(holdout=Holdout(keys, side), priors=()) for side in (False, True))
    steps = min(policy.STEPS_PER_LEVEL, request.max_iter)
    size = (_spread(criterion) / request.rank) ** (1 / len(factors))
    ladder = [(_prior(criterion, request, factors, level, size),) for level in policy.PRIOR_LEVELS]
    best, failures = (math.inf, criterion.priors, factors), 0
    for level, priors in zip((*policy.PRIOR_LEVELS, 0), (*ladder, criterion.priors)):
        start = starts.jittered(factors, request, rng, size) if level >= policy.JITTERED_FROM else factors
        run = fitter.under(training.but(priors=priors)).run(start, policy.LEVEL_TOL, steps)
        factors = run.step.factors
        if run.stop_reason == "interrupted":
            break
        cost = held.at(factors).loss - held.baseline.least
        if cost <= best[0]:  # with no cell held out, all tie and the weakest wins
            best = cost, priors, factors
        failures = failures + 1 if cost > (1 + policy.CLEARLY_WORSE) * best[0] else 0
        if failures >= 2 and criterion.census.known > policy.EVERY_LEVEL_BELOW:
            break
    return fitter.under(criterion.but(priors=best[1])), best[2]


def _spread(criterion: Criterion) -> float:
    """The size of what the model's entries have to explain."""
    values = criterion.census.sample.values
    if criterion.loss.link != "identity" or not len(values):
        return 1.0
    return float(abs(values - criterion.baseline.entry).mean()) or starts.typical_entry(criterion)


def _prior(criterion: Criterion, request: Request, start: Factors, level: float, size: float) -> Shrinkage:
    """One that counts as ``level`` cells for each entry."""
    strength = level * criterion.baseline.unit / criterion.census.known
    if criterion.loss.positive:
        return Pseudocounts(strength)
    objective, entry = request.objective, criterion.baseline.entry
    if objective.fixed:
        centres = {mode: start[mode].mean(axis=0) for mode in objective.free}
    else:
        centres = {
            mode: np.full(request.rank, abs(entry / request.rank) ** (1 / len(start))) for mode in objective.free
        }
        for mode in sorted(set(objective.free) - objective.keep_sign)[:1]:
            centres[mode] *= np.sign(entry)
    return Anchors(strength / size**2, centres)
