"""From a route's outcome to the model and the account of its fit."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..core.algebra import column_norms
from ..core.axes import Axes
from ..core.canonical import canonical, divergence
from ..core.model import FitInfo, Model
from ..core.source import Source
from ..engines.resources import Resources
from ..objectives.losses.base import TINY
from ..objectives.losses.named import built_in
from ..strategies.outcome import Outcome
from ..strategies.policy import THIN_SHARE
from ..strategies.request import Request
from ..strategies.routes import Data
from . import constrained

LEAST_PRODUCT = 1e-30  # leaves float32 eight digits of range for a small weight


class ConvergenceWarning(UserWarning):
    """The fit ran out of iterations or passes."""


class DegeneracyWarning(UserWarning):
    """Two components grow without bound and cancel."""


def model_of(outcome: Outcome, data: Data, axes: Axes, request: Request, resources: Resources, init: Any) -> Model:
    objective, survey = request.objective, outcome.survey
    fixed = {mode: factor.copy() for mode, factor in enumerate(request.given or ()) if mode in objective.fixed}
    unknown = _unknown_rows(outcome, request, init)
    for mode, rows in enumerate(unknown):
        if mode not in objective.coupled:  # where zeros could break the constraint
            outcome.factors[mode][rows] = 0
        if outcome.prior:
            outcome.prior.variances[mode][rows] = 0
    found = canonical(
        outcome.factors,
        survey.scale,
        _precision(outcome, data),
        fixed,
        objective.keep_sign,
        objective.keep_scale,
        resources.threads,
    )
    found = constrained.finished(found, outcome, objective)
    prior = outcome.prior and outcome.prior.rescaled(found.multipliers, found.order)
    prior = prior and prior._replace(noise=prior.noise * survey.scale)
    norm = math.sqrt(survey.norm2) * survey.scale
    wording = {**request.wording, "prior": True if prior else objective.prior and None}
    wording["weighted"] = bool(wording.pop("cell_weights", False))
    loss = outcome.loss
    measures: dict[str, Any] = {
        "objective": outcome.objective * norm * norm,
        "objectives": [record.objective * norm * norm for record in outcome.history],
        "loss_settings": loss.settings or None,
    }
    info = FitInfo(
        rel_error=outcome.error,
        stop_reason=outcome.stop_reason,
        history=[record.error for record in outcome.history],
        times=[record.seconds for record in outcome.history],
        link=loss.link,
        method=outcome.method,
        engine=outcome.engine,
        seconds=resources.monitor.seconds,
        norm=norm,
        seed=request.seed,
        device=str(resources.card or "cpu"),
        known=survey.coverage.known if survey.coverage else None,
        nnz=None if isinstance(data, Source) else data.nnz,
        absent=None if isinstance(data, Source) else data.absent,
        unknown=[rows.tolist() for rows in unknown] if any(map(len, unknown)) else [],
        **(wording | measures | outcome.details),
    )
    if objective.shaped:
        info.objective = constrained.reached(found, outcome, objective)
    model = Model(found.weights, found.factors, axes, info, prior, None if loss.name in built_in() else loss)
    info.warnings = [text for text, _ in concerns(model, request.tol)]
    return model


def _precision(outcome: Outcome, data: Data) -> np.dtype:
    """The data's, unless the least rate of a positive model, before its weight, could round to zero in it."""
    if not outcome.loss.positive or data.dtype == np.float64:
        return data.dtype
    least = math.prod(
        factor.min(axis=0, where=factor > 0, initial=np.inf) / (column_norms(factor) + TINY)
        for factor in outcome.factors
    )
    return data.dtype if np.min(least) > LEAST_PRODUCT else np.dtype(np.float64)


def _unknown_rows(outcome: Outcome, request: Request, init: Any) -> list[np.ndarray]:
    """By mode: the rows that no known cell determines. A fixed mode has those that it came with."""
    objective, coverage, unknown = request.objective, outcome.survey.coverage, []
    inherits = isinstance(init, Model) and bool(init.info.unknown)
    for mode, factor in enumerate(outcome.factors):
        if mode in objective.fixed:
            unknown.append(np.flatnonzero(~factor.any(axis=1) if inherits else []))
        else:
            bridged = mode in objective.bridged
            unknown.append(np.flatnonzero(coverage.counts[mode] == 0 if coverage and not bridged else []))
    return unknown


def concerns(model: Model, tol: float | None) -> list[tuple[str, type[Warning]]]:
    """What a user should be warned of."""
    info, found = model.info, list[tuple[str, type[Warning]]]()
    if info.stop_reason == "max_iter" and tol != 0:
        found.append((f"stopped at max_iter={info.iterations} before converging", ConvergenceWarning))
    if info.stop_reason == "passes":
        found.append(("used all its passes before converging", ConvergenceWarning))
    if text := _divergence(model):
        found.append((text, DegeneracyWarning))
    return found


def _divergence(model: Model) -> str | None:
    """A matrix's components may cancel as they like, since any mixture of them is as good. So may those of thin
    data under a prior, which bounds them.
    """
    info = model.info
    if len(model.shape) == 2 or info.link != "identity" or info.stop_reason == "interrupted":
        return None
    sizes = model.weights * math.prod(np.linalg.norm(model.factors[mode], axis=0) for mode in info.fixed)
    cells = math.prod(float(length - len(model.unknown_rows(mode))) for mode, length in enumerate(model.axes.kept))
    if info.prior and info.known and info.known < THIN_SHARE * cells:
        return None
    whole_norm = info.norm * math.sqrt(cells / info.known) if info.known else info.norm
    return divergence(sizes, model.factors, whole_norm)
