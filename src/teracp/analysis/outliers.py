"""Slices that a model fits worse than their size would lead one to expect.

A slice's deviance, over what is expected of it, is close to a chi-square over its degrees of freedom, whose cube
root is close to normal (Wilson and Hilferty). Real slices differ by more than chance, so their spread is measured
too. The score is that cube root in standard deviations.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..core.algebra import gram
from ..core.alignment import aligned, mode_order, row_map
from ..core.axes import TEXT, Axes
from ..core.foreign import as_tensor
from ..core.model import Model
from ..core.tensor import SparseTensor
from ..engines.sparse.cells import rows_in_use
from .misfit import Misfit, mean_squares, misfit

Transform = Callable[[Any, int], np.ndarray]

ENOUGH = 8  # slices from which a trend and a spread can be measured
USUAL_SPREAD = 0.05  # of the cube root, where they cannot: a slice with twice the expected deviance scores about 5
SAME_ERROR = 1e-5  # data on which the model has its own error, to this share, is the data that was fitted
FLOOR = 0.01  # of the mean size: a slice that the model takes for empty still has some noise
MAD = 1.4826  # standard deviations of a normal distribution per median absolute deviation


class Placed(NamedTuple):
    """Data, and a model with a row for each of its slices."""

    model: Model  #: on the data's modes and rows
    data: Any
    place: int  #: the mode of the slices
    fitted: bool  #: whether this is the data that was fitted, with the model's own rows
    found: Misfit


def leverage(model: Model, mode: int, rows: np.ndarray | None = None) -> np.ndarray:
    """The diagonal of A (A'A)^+ A' for the mode's factor A, or the same form for other rows."""
    rows = model.loadings(mode) if rows is None else rows
    inverse = np.linalg.pinv(gram(model.factors[mode]), 1e-12, hermitian=True)
    return ((rows @ inverse) * rows).sum(axis=1)


def outliers(model: Model, X: Any, mode: int | str, transform: Transform) -> pd.DataFrame:
    mode = model.axes.number(mode)
    return scored(model, mode, placed(model, X, mode, transform))


def scored(model: Model, mode: int, slices: Placed) -> pd.DataFrame:
    found, place = slices.found, slices.place
    seen = found.known > 0
    columns = {
        "score": _scores(model, mode, slices),
        "residual": np.sqrt(found.squares),
        "leverage": leverage(model, mode, slices.model.factors[place]),
    }
    labels = slices.model.axes.row_labels(place)
    index = pd.Index(labels.astype(object) if labels.dtype == TEXT else labels, name=model.axes.name(mode))
    return pd.DataFrame({name: np.where(seen, column, np.nan) for name, column in columns.items()}, index)


def placed(model: Model, X: Any, mode: int, transform: Transform) -> Placed:
    """Any data but what was fitted gets new rows, so that a new slice is never compared with an old one's row."""
    if not isinstance(X, SparseTensor) and np.ndim(X) == len(model.shape) - 1:
        X = X.expand_dims(model.axes.name(mode), mode) if hasattr(X, "dims") else np.expand_dims(X, mode)
    data, axes = as_tensor(X)
    axes = rows_in_use(data)[1] if isinstance(data, SparseTensor) else axes
    theirs = mode_order(model.axes, axes)[mode]
    own = row_map(model.axes, mode, axes, theirs) if _distinct(axes.labels[theirs]) else None
    same_rows = axes.kept[theirs] == model.axes.kept[mode] and (own is None or (own >= 0).all())
    lined_up = aligned(model, X, free=mode)
    data, place = lined_up.data, lined_up.modes[mode]
    if isinstance(data, SparseTensor) and (ids := axes.ids(theirs)) is not None:
        data = _on_ids(data, place, ids)
    labels = axes.row_labels(theirs)
    if axes.labels[theirs] is None and not same_rows:
        labels = np.arange(len(labels)) + axes.base

    def with_rows(rows: np.ndarray, labels: np.ndarray, fitted: bool) -> Placed:
        factors = lined_up.arranged([rows if m == mode else factor for m, factor in enumerate(model.factors)])
        names = [labels if m == mode else model.axes.row_labels(m) for m in range(len(factors))]
        on_data = Axes(
            tuple(map(len, factors)),
            tuple(map(model.axes.name, np.argsort(lined_up.modes))),
            tuple(lined_up.arranged(names)),
        )
        bare = Model(model.weights, factors, Axes.of(on_data.shape), dataclasses.replace(model.info, unknown=[]))
        return Placed(dataclasses.replace(bare, axes=on_data), data, place, fitted, misfit(bare, data, place))

    if same_rows:
        rows = slice(None) if own is None else own
        slices = with_rows(model.factors[mode][rows], model.axes.row_labels(mode)[rows], True)
        error = math.sqrt(slices.found.squares.sum())
        expected = model.info.rel_error * model.info.norm
        if math.isclose(error, expected, rel_tol=SAME_ERROR, abs_tol=_rounding(model) * model.info.norm):
            return slices
    return with_rows(transform(X, mode), labels, False)


def _distinct(labels: np.ndarray | None) -> bool:
    return labels is None or len(np.unique(labels)) == len(labels)


def _on_ids(data: SparseTensor, mode: int, ids: np.ndarray) -> SparseTensor:
    coords = data.coords.astype(np.int64)
    coords[:, mode] = np.searchsorted(ids, coords[:, mode])
    shape = [len(ids) if m == mode else length for m, length in enumerate(data.shape)]
    return SparseTensor(coords, data.values, shape, absent=data.absent)


def _rounding(model: Model) -> float:
    """The relative error below which a sum of squares says nothing."""
    return math.sqrt(np.finfo(model.weights.dtype).eps)


def _scores(model: Model, mode: int, slices: Placed) -> np.ndarray:
    found = slices.found
    known = np.maximum(found.known, 1)
    sizes = mean_squares(slices.model, slices.place)
    freedom = np.maximum(found.events if found.counts else known - model.rank, 1)
    cells = known if found.counts else freedom
    usable = (found.known > 0) & (found.deviance > 0)
    if not slices.fitted and math.isfinite(model.info.rel_error):
        per_cell = _as_in_the_fit(model, mode, sizes, found)
    elif found.counts:
        per_cell = _trend(found.deviance / cells, found.total / known, usable, 1, (1, 2))
    else:
        per_cell = _trend(found.deviance / cells, sizes, usable, 0, (0, 1))
    least = max(np.finfo(model.weights.dtype).eps * sizes.mean(), np.finfo(float).tiny)  # an exact fit has no outliers
    chance = 2 / (9 * freedom)
    excess = np.cbrt(found.deviance / (cells * np.maximum(per_cell, least))) - (1 - chance)
    spread = USUAL_SPREAD**2
    if usable.sum() >= ENOUGH:
        spread = _spread(excess[usable], chance[usable])
    return excess / np.sqrt(chance + spread)


def _spread(excess: np.ndarray, chance: np.ndarray) -> float:
    """The variance that chance does not explain, from the half of the slices in which chance matters least."""
    sure = chance <= np.median(chance)
    deviation = MAD * np.median(abs(excess[sure] - np.median(excess[sure])))
    return max(deviation**2 - np.median(chance[sure]), 0.0)


def _trend(
    misfits: np.ndarray, sizes: np.ndarray, usable: np.ndarray, power: float, bounds: tuple[float, float]
) -> np.ndarray:
    """A power of the size, through the medians of the smallest and largest thirds, which outliers do not move."""
    if not usable.any():
        return np.zeros(len(sizes))
    logs = np.log(sizes + FLOOR * np.median(sizes[usable]) + np.finfo(float).tiny)
    x, y = logs[usable], np.log(misfits[usable])
    if len(x) >= ENOUGH:
        small, _, large = np.array_split(np.argsort(x), 3)
        if (run := np.median(x[large]) - np.median(x[small])) > 0:
            power = float(np.clip((np.median(y[large]) - np.median(y[small])) / run, *bounds))
    return np.exp(np.median(y - power * x) + power * logs)


def _as_in_the_fit(model: Model, mode: int, sizes: np.ndarray, found: Misfit) -> np.ndarray:
    """The fit's own error per cell, so that new slices which are all bad do not excuse each other."""
    info = model.info
    per_cell = (info.rel_error * info.norm) ** 2 / (info.known or math.prod(map(float, model.axes.kept)))
    if not found.counts:
        return np.full(len(sizes), per_cell)
    # The model does not keep its slices' totals, so they are taken to follow its values as these slices' do.
    typical, means = np.sqrt(mean_squares(model, mode)).mean(), found.total / np.maximum(found.known, 1)
    modelled = (sizes > 0) & (means > 0)
    if not modelled.any():
        return np.full(len(sizes), FLOOR * per_cell)
    return per_cell * (means / (typical * np.median(means[modelled] / np.sqrt(sizes[modelled]))) + FLOOR)
