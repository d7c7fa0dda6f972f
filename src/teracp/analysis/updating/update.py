"""``update``: checks the new data, chooses how to take it in, and makes the new model."""

from __future__ import annotations

import dataclasses
import itertools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core import checks
from ...core.algebra import Factors, column_norms, gram, hadamard
from ...core.model import Model
from ...core.tensor import SparseTensor, sparse_of
from ...machine.threads import Threads
from ..ranking import has_gaps, is_preprocessed
from .account import account, new_slices
from .past import Past, past_of
from .rows import RowUpdate
from .sums import NewCells, least_squares, rates
from .union import Union, union_of

SWEEPS = 50
#: Of the squared change that the first sweep made to the tensor: a sweep that makes less is the last.
#: Going on changed the scores on flights, MovieLens and planted counts by less than 0.1%.
SETTLED = 1e-4
ROUNDING = 1e-20  # of the tensor's squared norm: no change at all


def update(model: Model, X: Any, mode: int | str | None, half_life: float | None) -> Model:
    began = time.perf_counter()
    if half_life is not None and not checks.amount(half_life, "half_life"):
        raise ValueError("half_life must be above zero")
    _check_model(model)
    union = union_of(model.axes, X, None if mode is None else model.axes.number(mode))
    _check_data(model, union)
    complete = _is_complete(model, union)
    past = past_of(model, union, half_life, gaps=not complete)
    _check_values(past)
    rows = None
    if complete and past.loss.zero_power == 2:
        sweeps = least_squares(past, NewCells(past, union.data))
    elif complete and past.loss.zero_power == 1:
        sweeps = rates(past, NewCells(past, sparse_of(union.data)))
    else:
        rows = RowUpdate(past, *_cells(past), zeros=complete)
        sweeps = rows.sweeps()
    with Threads(1):  # the products are small, and BLAS's own threads would only wait for each other
        factors, count, settled = _settle(sweeps, past.factors)
        info = account(past, factors, complete)
    unknown = [] if complete else [np.flatnonzero(blank & ~f.any(axis=1)) for blank, f in zip(past.blank, factors)]
    seconds = time.perf_counter() - began
    info = dataclasses.replace(
        info,
        stop_reason="converged" if settled else "complete",
        history=[info.rel_error],
        times=[seconds],
        seconds={"update": seconds},
        method=f"update in {count} sweeps",
        engine="the old model and the new cells",
        device="cpu",
        unknown=[own.tolist() for own in unknown] if any(map(len, unknown)) else [],
        starts=1,
        agreeing=1,
        passes=None,
        bytes_folded=None,
        replicas=None,
        replicas_kept=None,
        objective=None,
        lead_in=[],
        objectives=[],
        warnings=[],
    )
    norms = np.ones((len(factors), model.rank))
    norms[past.free] = [column_norms(factors[free]) for free in past.free]
    multipliers = 1 / np.where(norms > 0, norms, 1)
    prior = past.prior._replace(variances=rows.variances) if past.prior and rows else past.prior
    dtype = model.weights.dtype
    return dataclasses.replace(
        model,
        weights=norms.prod(axis=0).astype(dtype),
        factors=[(factor * scale).astype(dtype) for factor, scale in zip(factors, multipliers)],
        axes=union.axes,
        info=info,
        prior=prior and prior.rescaled(multipliers, np.arange(model.rank)),
    )


def _check_model(model: Model) -> None:
    info = model.info
    if is_preprocessed(model):
        raise ValueError("update cannot take new data into a model that was fitted with center or scale")
    if info.weighted:
        raise ValueError("update cannot honour cell_weights, which a model does not keep")
    if info.constraints:
        raise ValueError(f"update cannot honour the constraint {info.constraints[0]['text']}")
    if len(info.fixed) == len(model.shape):
        raise ValueError("every mode of the model is fixed, so there is nothing to update")


def _check_data(model: Model, union: Union) -> None:
    data, absent = union.data, model.info.absent
    if isinstance(data, SparseTensor) and absent not in (None, data.absent):
        raise ValueError(f"unlisted cells were {absent} in the fit: give the new data absent={absent!r} too")
    if absent == "zero" and not isinstance(data, SparseTensor) and np.isnan(data).any():
        raise ValueError("the model's unlisted cells are zeros, so the new data cannot have missing ones")
    for mode in model.info.fixed:
        if union.added(mode).any():
            raise ValueError(f"{model.axes.name(mode)} is fixed, so it cannot take new rows")


def _check_values(past: Past) -> None:
    data, loss = past.union.data, past.loss
    values = data.values if isinstance(data, SparseTensor) else data[~np.isnan(data)]
    if isinstance(data, SparseTensor) and data.absent == "zero":
        values = np.append(values, 0)
    if (wrong := ~(loss.allows(values) & np.isfinite(values))).any():
        raise ValueError(f"a cell holds {values[wrong][0]:.9g}, but the {loss.name} loss needs values {loss.domain}")


def _is_complete(model: Model, union: Union) -> bool:
    """Whether the old and the new data together give every cell of the union."""
    data = union.data
    if has_gaps(model):
        return False
    if isinstance(data, SparseTensor):
        return data.absent == "zero"
    if model.info.absent == "zero":
        return True
    others = [mode for mode in range(data.ndim) if mode != union.growing]
    whole = all(len(union.old[mode]) == len(union.new[mode]) == union.axes.kept[mode] for mode in others)
    return whole and union.growing is not None and not np.isnan(data).any()


def _cells(past: Past) -> tuple[np.ndarray, np.ndarray]:
    """Every known cell of the new data, zeros included, on the union's rows."""
    union, data = past.union, past.union.data
    if isinstance(data, SparseTensor) and data.absent == "missing":
        return union.placed(data), data.values.astype(np.float64)
    rows = union.new
    if isinstance(data, SparseTensor) or past.model.info.absent == "zero":
        if union.growing is None:
            raise ValueError(
                f"under the {past.loss.name} loss, data whose unlisted cells are zeros must be new slices of one mode"
            )
        data = new_slices(past, past.factors)[1].to_dense()
        rows = [np.flatnonzero(union.added(mode) | (mode != union.growing)) for mode in range(data.ndim)]
    known = np.nonzero(~np.isnan(data))
    return np.stack([own[index] for own, index in zip(rows, known)], axis=1), data[known].astype(np.float64)


def _settle(sweeps: Iterator[Factors], factors: Factors) -> tuple[Factors, int, bool]:
    """The last factors, the number of sweeps, and whether they had stopped moving."""
    enough = None
    for count, following in enumerate(itertools.islice(sweeps, SWEEPS), 1):
        grams = [gram(factor) for factor in following]
        moves = (gram(after - before) for before, after in zip(factors, following))
        change = sum(np.vdot(move, hadamard(grams, skip=mode)) for mode, move in enumerate(moves))
        factors = following
        if enough is None:
            enough = SETTLED * change + ROUNDING * hadamard(grams).sum()
        if change <= enough:
            return factors, count, True
    return factors, SWEEPS, False
