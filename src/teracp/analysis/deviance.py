"""A model against data, by the model's own loss.

The deviance of a cell is how much worse the model's value is than the best possible one: the squared
residual under least squares, and twice the loss of log-likelihood under a likelihood.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..core.algebra import Factors, evaluate, reconstruct
from ..core.alignment import aligned
from ..core.axes import Axes
from ..core.foreign import as_tensor
from ..core.model import Model
from ..core.seams import Layout
from ..core.source import Source
from ..core.tensor import SparseTensor
from ..engines.cellwise.dense import DenseCells, block_shape
from ..engines.cellwise.listed import ListedCells
from ..machine import memory
from ..machine.threads import SERIAL, spans
from ..objectives.criterion import baseline_of
from ..objectives.losses import named
from ..objectives.losses.base import Loss
from ..objectives.zeros import zeros_by_row
from .as_fitted import as_fitted

PIECE = 1 << 18  # cells that are held at once


class Deviances(NamedTuple):
    model: float
    constant: float  #: of the best single value for all the cells
    cells: float  #: that are known, unlisted zeros included

    @property
    def explained(self) -> float:
        """1 for a perfect model, and 0 for one that is no better than a constant. NaN for constant data."""
        return 1 - self.model / self.constant if self.constant else math.nan


def loss_of(model: Model) -> Loss:
    """With the settings that the fit used, so it can be given as ``loss`` to another fit."""
    return model.loss or named.restored(model.info.loss, model.info.loss_settings)


def unit_deviance(model: Model, values: Any, expected: Any) -> np.ndarray:
    """Of each of ``values``, where the model expects ``expected``, as ``predict`` gives it."""
    loss = loss_of(model)
    values, entries = np.broadcast_arrays(np.asarray(values, np.float64), loss.best(expected))
    if (wrong := ~(loss.allows(values) | np.isnan(values))).any():
        raise ValueError(f"a cell holds {values[wrong][0]:.9g}, but the {loss.name} loss needs {loss.domain}")
    return loss.deviance(np.atleast_1d(values), np.atleast_1d(entries)).reshape(values.shape)


def variance(model: Model, expected: Any) -> np.ndarray:
    """Of cells with these expected values. For squares, Huber and gamma, that is up to one factor for all cells."""
    return loss_of(model).variance(np.asarray(expected, np.float64))


def total_deviance(model: Model, X: Any) -> Deviances:
    """Over the known cells of ``X``: a sparse tensor, with its zeros unless they are missing, or a dense one."""
    model, X, _ = as_fitted(model, X)
    loss, lined_up = loss_of(model), aligned(model, X)
    data = _visitable(lined_up.data, loss)
    cells = _cells(data)
    census = cells.census(loss, _axes(model, lined_up.data, X))
    if not census.known:
        return Deviances(0.0, 0.0, 0.0)
    least, constant, _ = baseline_of(cells, census, loss)
    total = float(_by_row(loss, _factors(lined_up.model), data, 0).sum())
    return Deviances(total, loss.deviance_scale * max(constant - least, 0.0), census.known)


def slice_deviances(model: Model, X: Any, mode: int | str) -> np.ndarray:
    """The deviance in each slice along ``mode``, by the model's rows."""
    model, X, _ = as_fitted(model, X)
    mode, loss, lined_up = model.axes.number(mode), loss_of(model), aligned(model, X)
    data = _visitable(lined_up.data, loss)
    _cells(data).census(loss, _axes(model, lined_up.data, X))
    totals, rows = np.zeros(model.axes.kept[mode]), lined_up.rows[mode]
    totals[slice(None) if rows is None else rows] = _by_row(loss, _factors(lined_up.model), data, lined_up.modes[mode])
    return totals


def _factors(model: Model) -> Factors:
    first, *others = (factor.astype(np.float64) for factor in model.factors)
    return [first * model.weights, *others]


def _axes(model: Model, lined_up: Any, given: Any) -> Axes:
    """By which a cell of the aligned data is named."""
    return model.axes if isinstance(lined_up, SparseTensor) else as_tensor(given)[1]


def _visitable(data: Any, loss: Loss) -> SparseTensor | Source:
    """Where the zeros' total has no closed form, they must be written out."""
    if not isinstance(data, SparseTensor):
        return Source(data)
    if data.absent == "missing" or loss.zero_power:
        return data
    memory.require(8 * math.prod(data.shape), memory.budget(None), f"visiting the zeros under the {loss.name} loss")
    return Source(data.to_dense())


def _cells(data: SparseTensor | Source) -> DenseCells | ListedCells:
    if isinstance(data, Source):
        return DenseCells(data, None, SERIAL, block_shape(data))
    return ListedCells(data.coords, data.values, None, data.shape, data.absent == "zero", SERIAL, Layout())


def _by_row(loss: Loss, factors: Factors, data: SparseTensor | Source, mode: int) -> np.ndarray:
    totals = np.zeros(len(factors[mode]))
    if isinstance(data, Source):
        others = tuple(other for other in range(len(factors)) if other != mode)
        for box in data.boxes(data.block(PIECE)):
            values, entries = data.read(box).astype(np.float64), reconstruct([f[r] for f, r in zip(factors, box)])
            with np.errstate(invalid="ignore"):
                totals[box[mode]] += loss.deviance(values, entries).sum(axis=others, where=~np.isnan(values))
        return totals
    for part in spans(data.nnz, max(PIECE, len(totals))):
        entries = evaluate(factors, data.coords[part], np.ones(factors[0].shape[1]))
        deviances = loss.deviance(data.values[part].astype(np.float64), entries)
        if data.absent == "zero":
            deviances -= loss.deviance(np.zeros_like(entries), entries)
        totals += np.bincount(data.coords[part, mode], deviances, len(totals))
    if data.absent == "zero":
        totals += loss.deviance_scale * zeros_by_row(loss, factors, mode)
    return totals.clip(min=0)
