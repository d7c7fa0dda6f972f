"""An updated model's ``info``: the old account, with the new data's share added."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from ...core.algebra import Factors, evaluate, hadamard
from ...core.model import FitInfo, Model
from ...core.tensor import SparseTensor, sparse_of
from ...objectives.zeros import expected_squares
from ..deviance import total_deviance
from .past import Past, known_cells
from .sums import NewCells


def account(past: Past, factors: Factors, complete: bool) -> FitInfo:
    """The errors are estimates: what the old model left of the old data is taken to be left still."""
    info, union, data = past.model.info, past.union, past.union.data
    sparse = isinstance(data, SparseTensor)
    values = data.values if isinstance(data, SparseTensor) else data[~np.isnan(data)]
    norm2 = float(np.square(values, dtype=np.float64).sum())
    deviance = null = None
    grown_norm2, error2 = info.norm**2 + norm2, math.nan
    if complete and info.link == "identity":
        products = NewCells(past, data).mttkrp
        overlap = float(np.vdot(products(past.factors, 0), past.factors[0]))
        grown_norm2 += 2 * overlap
        error2 = norm2 + 2 * overlap - 2 * float(np.vdot(products(factors, 0), factors[0]))
        error2 += _inner(factors, factors) - 2 * _inner(factors, past.factors) + _inner(past.factors, past.factors)
    separate = not complete or union.growing is not None  # otherwise old and new events share cells
    if separate and (math.isnan(error2) or info.deviance is not None):
        rows, listed = _new_part(past, factors)
        if math.isnan(error2):
            expected = past.loss.expected(evaluate(rows, listed.coords, np.ones(past.model.rank)))
            error2 = float(np.square(listed.values - expected).sum())
            if listed.absent == "zero":
                error2 += expected_squares(past.loss, rows, False) - float(np.square(expected).sum())
        if info.deviance is not None:
            bare = Model.of(np.ones(past.model.rank), rows)
            new = total_deviance(dataclasses.replace(bare, info=info, loss=past.loss), listed)
            deviance, null = info.deviance + new.model, (info.null_deviance or 0) + new.constant
    error2 = (info.rel_error * info.norm) ** 2 + max(error2, 0)
    if union.growing is None and complete and past.decay < 1:  # the faded counts are not the data's
        error2 = math.nan
    known = None if complete else int(known_cells(past.model)) + len(values)
    return dataclasses.replace(
        info,
        rel_error=math.sqrt(error2 / grown_norm2) if grown_norm2 else 0.0,
        norm=math.sqrt(grown_norm2),
        known=known,
        nnz=None if info.nnz is None else info.nnz + int(len(values) if sparse or known else np.count_nonzero(values)),
        deviance=deviance,
        null_deviance=null,
    )


def _inner(a: Factors, b: Factors) -> float:
    return float(hadamard([first.T @ second for first, second in zip(a, b)]).sum())


def _new_part(past: Past, factors: Factors) -> tuple[Factors, SparseTensor]:
    """The new data, and the factor rows that it covers."""
    union, listed = past.union, sparse_of(past.union.data)
    if listed.absent == "missing" or past.model.info.absent != "zero" or union.growing is None:
        return [factor[rows] for factor, rows in zip(factors, union.new)], listed
    return new_slices(past, factors)


def new_slices(past: Past, factors: Factors) -> tuple[Factors, SparseTensor]:
    """The same where unlisted cells are zeros: the growing mode's new slices, over all rows of the other modes."""
    union, listed = past.union, sparse_of(past.union.data)
    assert union.growing is not None
    added, coords = np.flatnonzero(union.added(union.growing)), union.placed(listed)
    coords[:, union.growing] = np.searchsorted(added, coords[:, union.growing])
    rows = [factor[added] if mode == union.growing else factor for mode, factor in enumerate(factors)]
    return rows, SparseTensor(coords, listed.values, [len(own) for own in rows])
