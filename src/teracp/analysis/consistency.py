"""Core consistency (Bro and Kiers): whether the components act alone, as a CP model says they do."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from ..core.algebra import evaluate
from ..core.alignment import aligned
from ..core.model import Model
from ..core.tensor import SparseTensor
from ..engines.dense.compress import project
from ..engines.dense.engine import Stored
from ..engines.dense.products import Products, without_nan
from ..machine.threads import spans
from .as_fitted import as_fitted
from .deviance import loss_of
from .misfit import blocks

MAX_CORE = 1 << 20
MAX_WORK = 1e12  # listed cells times the core's entries
MOST_WRITTEN_OUT = 1 << 27  # cells of a sparse tensor whose zeros must be visited


def core_consistency(model: Model, X: Any) -> float:
    """100 if the best Tucker core for the model's factors is the identity, and far less if not.

    The core is the identity plus the residual's own core, where the residual is the data less the expected
    values. NaN where it would be too large.
    """
    model, X, _ = as_fitted(model, X)
    lined_up = aligned(model, X)
    fitted, model, data = model, lined_up.model, lined_up.data
    if isinstance(data, SparseTensor) and data.absent == "zero" and not _zeros_are_linear(fitted):
        if math.prod(data.shape) > MOST_WRITTEN_OUT:
            return math.nan
        data = data.to_dense()
    rank, order = model.rank, len(model.shape)
    sparse = isinstance(data, SparseTensor)
    if rank**order > MAX_CORE or (sparse and data.nnz * rank**order > MAX_WORK):
        return math.nan
    weights = model.weights.astype(np.float64)
    factors = [model.factors[0] * weights, *(factor.astype(np.float64) for factor in model.factors[1:])]
    duals = [np.linalg.pinv(factor, 1e-7).T for factor in factors]
    # The model's own core is the identity only where the factors have independent columns.
    own = _sum_of_outer_products([factor.T @ dual for factor, dual in zip(factors, duals)], np.ones(rank))
    if not sparse:
        fitted = dataclasses.replace(fitted, factors=model.factors)
        core = own
        for box, values, expected in blocks(fitted, data):
            block, rows = _residuals(fitted, values, expected), [dual[part] for dual, part in zip(duals, box)]
            core = core + project(Stored(block, block.dtype), rows, Products()).ravel()
    else:
        missing = data.absent == "missing"
        entries = evaluate(model.factors, data.coords, weights)
        values = _residuals(fitted, data.values, fitted.expected(entries))
        if not missing:  # an unlisted cell's residual is minus its entry, and those of all cells make minus ``own``
            values = values + entries
        density = data.nnz / math.prod(data.shape) if missing else 1  # the listed residuals stand for all
        core = own * missing
        for part in spans(data.nnz, MAX_CORE // rank ** -(-order // 2)):
            rows = [dual[column] for dual, column in zip(duals, data.coords[part].T)]
            core = core + _sum_of_outer_products(rows, values[part] / density)
    return float(
        100 * (1 - np.square(core - _sum_of_outer_products([np.eye(rank)] * order, np.ones(rank))).sum() / rank)
    )


def _zeros_are_linear(model: Model) -> bool:
    return model.info.link == "identity" and model.info.loss != "huber"


def _residuals(model: Model, values: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Zero in a missing cell. Under Huber's loss they are clipped, since the fit took no notice of more."""
    residuals = without_nan(values - expected)
    if model.info.loss == "huber":
        threshold = loss_of(model).settings["threshold"]
        return residuals.clip(-threshold, threshold)
    return residuals


def _sum_of_outer_products(rows: list[np.ndarray], values: np.ndarray) -> np.ndarray:
    """Sum over e of ``values[e]`` times the outer product of every matrix's row e, flat."""

    def kronecker(matrices: list[np.ndarray]) -> np.ndarray:
        return functools.reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), matrices)

    half = len(rows) // 2
    return ((kronecker(rows[:half]) * values[:, None]).T @ kronecker(rows[half:])).ravel()
