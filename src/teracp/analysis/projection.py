"""A model against data: new rows, and residuals."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..core.algebra import evaluate, gram, hadamard, reconstruct
from ..core.alignment import aligned
from ..core.foreign import as_tensor
from ..core.model import Model
from ..core.prior import Prior
from ..core.source import Box, Source
from ..core.tensor import SparseTensor
from ..engines.dense.products import without_nan
from ..engines.sparse.cells import rows_in_use
from ..objectives.losses.base import TINY
from ..objectives.shrinkage import Anchors, Pseudocounts, Shrinkage
from . import new_rows
from .as_fitted import as_fitted
from .deviance import loss_of, slice_deviances


def transform(model: Model, X: Any, mode: int | str, fit: Callable[..., Model]) -> np.ndarray:
    mode, order, info = model.axes.number(mode), len(model.shape), model.info
    if not isinstance(X, SparseTensor) and np.ndim(X) == order - 1:
        return transform(
            model,
            X.expand_dims(model.axes.name(mode), mode) if hasattr(X, "dims") else np.expand_dims(X, mode),
            mode,
            fit,
        )[0]
    model, X, _ = as_fitted(model, X, mode)
    lined_up = aligned(model, X, free=mode)
    data, place = lined_up.data, lined_up.modes[mode]
    length = (rows_in_use(data)[1] if isinstance(data, SparseTensor) else as_tensor(data)[1]).kept[place]
    multipliers = _multipliers(model, mode)
    factors = [factor * scale for factor, scale in zip(model.factors, multipliers)]
    factors[mode] = np.ones((length, model.rank))
    prior = (model.prior or _plain_prior(model)).rescaled(multipliers, np.arange(model.rank))
    by_place = np.argsort(lined_up.modes)
    held = Prior(prior.noise, prior.means[by_place], prior.covariances[by_place], lined_up.arranged(prior.variances))
    options: dict[str, Any] = {"prior": info.prior if mode not in info.fixed else False, "held": held, "tol": 1e-10}
    if info.loss != "squared":
        loss = loss_of(model)
        shrinkage = _shrinkage(model, _known_rows(model, mode) * multipliers[mode], place)
        options = {"loss": loss, "prior": info.prior, "shrinkage": shrinkage, "tol": 1e-10}
        factors[mode] *= abs(_known_rows(model, mode)).mean(axis=0) * multipliers[mode] + (0 if loss.positive else 1e-9)
    fitted = fit(
        data,
        model.rank,
        init=(None, lined_up.arranged(factors)),
        fixed=[other for other in range(order) if other != place],
        nonneg=mode in info.nonneg,
        ridge=info.ridge,
        constraints={place: new_rows.constraints(model, mode, multipliers)},
        max_iter=200,
        **options,
    )
    rows = fitted.factors[place] * (fitted.weights / np.where(multipliers[mode] > 0, multipliers[mode], np.inf))
    rows[fitted.unknown_rows(place)] = _known_rows(model, mode).mean(axis=0)
    return rows.astype(model.weights.dtype)


def _shrinkage(model: Model, rows: np.ndarray, place: int) -> Shrinkage | None:
    """The fit's prior under its loss, centred on its own ``rows``, so that a new row does not depend on the others."""
    info, centres = model.info, {place: rows.mean(axis=0)}
    if not info.shrinkage:
        return None
    if loss_of(model).positive:
        return Pseudocounts(info.shrinkage, {place: np.maximum(centres[place], TINY)})
    noise = (info.deviance or 0.0) / loss_of(model).deviance_scale / (info.known or 1)
    return Anchors(noise / (rows.var(axis=0) + 1e-12 * np.square(rows).mean(axis=0) + TINY), centres)


def _multipliers(model: Model, mode: int) -> np.ndarray:
    """Multipliers of each mode's columns that take in the weights.

    Under a ridge the fit spread each weight evenly over its free modes, so new rows must be judged that way.
    """
    order, sharing = len(model.shape), new_rows.sharing(model, mode)
    multipliers = np.ones((order, model.rank))
    multipliers[sharing] = model.weights.astype(np.float64) ** (1 / len(sharing))
    return multipliers


def _known_rows(model: Model, mode: int) -> np.ndarray:
    return np.delete(model.factors[mode], model.unknown_rows(mode), axis=0).astype(np.float64)


def _plain_prior(model: Model) -> Prior:
    """For new slices with few known cells, where the fit needed no prior: they are like its own rows."""
    info, rows = model.info, [_known_rows(model, mode) for mode in range(len(model.shape))]
    noise = info.rel_error * info.norm / math.sqrt(info.known or math.prod(map(float, model.axes.kept)))
    covariances = [np.diag(np.square(known).mean(axis=0)) for known in rows]
    means = [known.mean(axis=0) for known in rows]
    variances = [np.zeros(factor.shape) for factor in model.factors]
    return Prior(noise if math.isfinite(noise) else 0.0, np.array(means), np.array(covariances), variances)


def dense_residuals(model: Model, data: Any) -> Iterator[tuple[Box, np.ndarray]]:
    """``X - M`` block by block, in float64, with zeros in the missing cells."""
    source = Source(data)
    factors = [model.factors[0] * model.weights.astype(np.float64), *model.factors[1:]]
    for box in source.boxes(source.block(1 << 20)):
        yield box, without_nan(source.read(box) - reconstruct([f[rows] for f, rows in zip(factors, box)]))


def residuals(model: Model, X: Any, mode: int | str) -> np.ndarray:
    """By the model's rows, in whatever order the data has them, and on the scale of the fit."""
    model, X, _ = as_fitted(model, X)
    if model.info.loss != "squared":
        return np.sqrt(slice_deviances(model, X, mode))
    mode, lined_up = model.axes.number(mode), aligned(model, X)
    norms, rows = np.zeros(model.axes.kept[mode]), lined_up.rows[mode]
    norms[slice(None) if rows is None else rows] = _residuals(lined_up.model, lined_up.data, lined_up.modes[mode])
    return norms


def _residuals(model: Model, data: Any, mode: int) -> np.ndarray:
    squares = np.zeros(model.axes.kept[mode])
    if not isinstance(data, SparseTensor):
        for box, difference in dense_residuals(model, data):
            squares[box[mode]] += np.square(difference).sum(axis=tuple(m for m in range(difference.ndim) if m != mode))
        return np.sqrt(squares)
    listed = evaluate(model.factors, data.coords, model.weights.astype(np.float64))
    squares += np.bincount(data.coords[:, mode], np.square(data.values - listed), len(squares))
    if data.absent == "zero":
        rows = model.factors[mode] * model.weights.astype(np.float64)
        whole = ((rows @ hadamard([gram(factor) for factor in model.factors], skip=mode)) * rows).sum(axis=1)
        squares += (whole - np.bincount(data.coords[:, mode], np.square(listed), len(squares))).clip(min=0)
    return np.sqrt(squares)
