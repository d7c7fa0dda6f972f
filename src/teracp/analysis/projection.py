"""A model against data: new rows, and residuals."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..core.algebra import evaluate, gram, hadamard, reconstruct
from ..core.alignment import aligned
from ..core.foreign import as_tensor
from ..core.model import Model
from ..core.source import Box, Source
from ..core.tensor import SparseTensor
from ..engines.sparse.cells import rows_in_use


def transform(model: Model, X: Any, mode: int | str, fit: Callable[..., Model]) -> np.ndarray:
    mode, order, info = model.axes.number(mode), len(model.shape), model.info
    if not isinstance(X, SparseTensor) and np.ndim(X) == order - 1:
        return transform(
            model,
            X.expand_dims(model.axes.name(mode), mode) if hasattr(X, "dims") else np.expand_dims(X, mode),
            mode,
            fit,
        )[0]
    lined_up = aligned(model, X, free=mode)
    data, place = lined_up.data, lined_up.modes[mode]
    length = (rows_in_use(data)[1] if isinstance(data, SparseTensor) else as_tensor(data)[1]).kept[place]
    # Under a ridge the fit spread each weight evenly over its free modes, so the new rows must be judged that way.
    shared = [m for m in range(order) if m == mode or m not in info.fixed]
    spread = model.weights.astype(np.float64) ** (1 / len(shared)) if info.ridge else np.ones(model.rank)
    factors = [factor * spread if m in shared else factor for m, factor in enumerate(model.factors)]
    factors[mode] = np.ones((length, model.rank))
    with warnings.catch_warnings(action="ignore"):
        others = [m for m in range(order) if m != place]
        fitted = fit(
            data,
            model.rank,
            init=(None, lined_up.arranged(factors)),
            fixed=others,
            nonneg=mode in info.nonneg,
            ridge=info.ridge,
            tol=1e-10,
            max_iter=200,
        )
    size = fitted.weights * spread ** (len(shared) - 1) / np.where(model.weights > 0, model.weights, np.inf)
    return (fitted.factors[place] * size).astype(model.weights.dtype)


def dense_residuals(model: Model, data: Any) -> Iterator[tuple[Box, np.ndarray]]:
    """``X - M`` block by block, in float64, with zeros in the missing cells."""
    source = Source(data)
    factors = [model.factors[0] * model.weights.astype(np.float64), *model.factors[1:]]
    for box in source.boxes(source.block(1 << 20)):
        yield box, np.nan_to_num(source.read(box) - reconstruct([f[rows] for f, rows in zip(factors, box)]))


def residuals(model: Model, X: Any, mode: int | str) -> np.ndarray:
    """By the model's rows, in whatever order the data has them."""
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
