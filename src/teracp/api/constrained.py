"""What constraints ask of a fit before it starts, and of the model that it ends with."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from ..core.axes import Axes
from ..core.canonical import Canonical
from ..core.given import factors_on
from ..core.seams import Problem
from ..objectives.objective import Objective
from ..strategies.outcome import Outcome
from ..strategies.request import Request


def checked(request: Request, axes: Axes, init: Any, on_card: bool) -> Request:
    """Where no free mode can take the components' sizes, the weights are held at those of ``init``."""
    objective = request.objective
    if on_card:
        objective.refuse_beside("device='cuda'")
    for mode in objective.free:
        for constraint in objective.of(mode):
            try:
                constraint.check(axes.kept[mode], request.rank)
            except ValueError as error:
                raise ValueError(f"in {axes.name(mode)}, {error}") from None
    if objective.scalable:
        return request
    weights = factors_on(init, axes, "init", request.rank, objective.fixed)[0].astype(np.float64)
    if (weights < 0).any():
        raise ValueError("no free mode can take the components' sizes, so the weights of init must not be negative")
    return request.but(objective=dataclasses.replace(objective, weights=np.where(weights > 0, weights, 1.0)))


def finished(found: Canonical, outcome: Outcome, objective: Objective) -> Canonical:
    """The canonical form knows no constraint, so dead components and unknown rows are brought back into their sets."""
    weights, factors = found.weights, list(found.factors)
    if objective.weights is not None:
        dtype = weights.dtype if objective.weights.max() <= np.finfo(weights.dtype).max else np.float64
        carried = outcome.factors[objective.carrier] / (objective.weights / outcome.survey.scale)
        weights, factors[objective.carrier] = objective.weights.astype(dtype), carried.astype(dtype)
    for mode in objective.free:
        for constraint in objective.of(mode):
            factors[mode] = constraint.finished(factors[mode], weights == 0, objective.floor(mode))
    return found._replace(weights=weights, factors=factors)


def reached(found: Canonical, outcome: Outcome, objective: Objective) -> float:
    """The objective of the model itself. Rows with no known cell count in a penalty, and may just have changed."""
    survey = outcome.survey
    objective = objective.for_scale(survey.scale)
    factors = [factor.astype(np.float64) for factor in found.factors]
    sharing = objective.scalable or [objective.carrier]
    for mode in sharing:
        factors[mode] *= (found.weights.astype(np.float64) / survey.scale) ** (1 / len(sharing))
    whole = Problem()
    whole.shape = tuple(map(len, factors))
    penalty = objective.penalty(whole, factors)
    return (outcome.error**2 * survey.norm2 + float(penalty)) * survey.scale * survey.scale
