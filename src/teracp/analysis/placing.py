"""Gives each slice of some data its factor row: the model's own if it was fitted, and else a new one."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core.alignment import Aligned, aligned, mode_order, row_map
from ..core.axes import Axes
from ..core.foreign import as_tensor
from ..core.model import Model
from ..core.preprocessing import Preprocessing
from ..core.tensor import SparseTensor
from ..engines.sparse.cells import rows_in_use
from .as_fitted import as_fitted
from .misfit import Misfit, misfit

Transform = Callable[[Any, int], np.ndarray]

SAME_ERROR = 1e-5  # data on which the model has its own error, to this share, is the data that was fitted


class Placed(NamedTuple):
    """Data, and a model with a row for each of its slices."""

    model: Model  #: on the data's modes and rows
    data: Any
    place: int  #: the mode of the slices
    fitted: bool  #: whether this is the data that was fitted, with the model's own rows
    found: Misfit
    preprocessing: Preprocessing | None = None  #: what has been taken out of ``data``


def placed(model: Model, X: Any, mode: int, transform: Transform) -> Placed:
    """Any data but what was fitted gets new rows, so that a new slice is never compared with an old one's row."""
    if model.info.weighted:
        raise ValueError("a model does not keep its cell_weights, so its slices and cells cannot be scored")
    if not isinstance(X, SparseTensor) and np.ndim(X) == len(model.shape) - 1:
        X = X.expand_dims(model.axes.name(mode), mode) if hasattr(X, "dims") else np.expand_dims(X, mode)
    bare, data, preprocessing = as_fitted(model, X, mode)
    return _placed(bare, data, mode, lambda: transform(X, mode))._replace(preprocessing=preprocessing)


def _placed(model: Model, X: Any, mode: int, new_rows: Callable[[], np.ndarray]) -> Placed:
    data, axes = as_tensor(X)
    axes = rows_in_use(data)[1] if isinstance(data, SparseTensor) else axes
    theirs = mode_order(model.axes, axes)[mode]
    lined_up = aligned(model, X, free=mode)
    if (ids := axes.ids(theirs)) is not None:
        lined_up = lined_up._replace(data=_on_ids(lined_up.data, mode, ids))
    own = row_map(model.axes, mode, axes, theirs) if _distinct(axes.labels[theirs]) else None
    if axes.kept[theirs] == model.axes.kept[mode] and (own is None or (own >= 0).all()):
        rows = slice(None) if own is None else own
        slices = _with_rows(lined_up, mode, model.factors[mode][rows], model.axes.row_labels(mode)[rows], True)
        error, rounding = math.sqrt(slices.found.deviance.sum()), math.sqrt(np.finfo(model.weights.dtype).eps)
        if math.isclose(
            error, math.sqrt(own_deviance(model)), rel_tol=SAME_ERROR, abs_tol=rounding * first_error(model)
        ):
            return slices
    return _with_rows(lined_up, mode, new_rows(), axes.row_labels(theirs), False)


def _with_rows(lined_up: Aligned, mode: int, rows: np.ndarray, labels: np.ndarray, fitted: bool) -> Placed:
    model, data, place = lined_up.original, lined_up.data, lined_up.modes[mode]
    modes = range(len(model.shape))
    factors = lined_up.arranged([rows if m == mode else model.factors[m] for m in modes])
    info = dataclasses.replace(model.info, unknown=[])
    bare = Model(model.weights, factors, Axes.of(tuple(map(len, factors))), info, loss=model.loss)
    names = tuple(map(model.axes.name, np.argsort(lined_up.modes)))
    every = lined_up.arranged([labels if m == mode else model.axes.row_labels(m) for m in modes])
    named = dataclasses.replace(bare, axes=Axes(bare.shape, names, tuple(every)))
    return Placed(named, data, place, fitted, misfit(bare, data, place))


def own_deviance(model: Model) -> float:
    """On the data that was fitted. NaN for a model from elsewhere."""
    info = model.info
    return (info.rel_error * info.norm) ** 2 if info.deviance is None else info.deviance


def first_error(model: Model) -> float:
    """The root of the deviance that the fit began with."""
    info = model.info
    return math.sqrt(info.null_deviance or 0) if info.deviance is not None else np.nan_to_num(info.norm)


def _distinct(labels: np.ndarray | None) -> bool:
    return labels is None or len(np.unique(labels)) == len(labels)


def _on_ids(data: SparseTensor, mode: int, ids: np.ndarray) -> SparseTensor:
    coords = data.coords.astype(np.int64)
    coords[:, mode] = np.searchsorted(ids, coords[:, mode])
    shape = [len(ids) if m == mode else length for m, length in enumerate(data.shape)]
    return SparseTensor(coords, data.values, shape, absent=data.absent)
