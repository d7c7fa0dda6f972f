"""Lines new data up with a model's rows, so that a label is never taken for another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..machine.arrays import plain
from . import checks
from .algebra import Factors
from .axes import Axes, same_labels
from .foreign import as_tensor
from .model import Model
from .tensor import SparseTensor


def aligned(model: Model, X: Any, free: int | None = None) -> Any:
    """``X`` on the model's factor rows in every mode but ``free``."""
    data, axes = as_tensor(X)
    ours, order = model.axes, len(model.shape)
    if len(axes.shape) != order:
        raise ValueError(f"the data has {len(axes.shape)} modes, and the model has {order}")
    if axes.names and ours.names and axes.names != ours.names and set(axes.names) == set(ours.names):
        raise ValueError(f"the data's modes are {axes.names}: put them in the model's order, {ours.names}")
    sparse = isinstance(data, SparseTensor)
    columns, shape = list(data.coords.T) if sparse else [], list(ours.kept)
    for mode in range(order):
        labels, own = axes.labels[mode], ours.labels[mode]
        if mode == free:
            shape[mode] = axes.shape[mode]
        elif labels is not None and own is not None and not same_labels(labels, own):
            if not sparse:
                raise ValueError(f"the labels of {ours.name(mode)} differ from the model's, or are in another order")
            columns[mode] = ours.rows_of_labels(mode, labels)[columns[mode]]
        elif axes.shape[mode] > ours.shape[mode] or (not sparse and axes.shape[mode] != ours.kept[mode]):
            raise ValueError(
                f"{ours.name(mode)} has length {axes.shape[mode]} in the data, and {ours.shape[mode]} in the model"
            )
        elif sparse:
            columns[mode] = ours.rows_of_indices(mode, indices := columns[mode])
            if ours.ids(mode) is not None and (columns[mode] < 0).any():
                raise ValueError(f"{ours.name(mode)} has no row for the id {indices[np.argmin(columns[mode])]}")
    if not sparse or (
        tuple(shape) == data.shape and all(np.may_share_memory(column, data.coords) for column in columns)
    ):
        return data
    return SparseTensor(np.stack(columns, axis=1), data.values, shape, absent=data.absent)


def factors_of(model: Any, axes: Axes, name: str, rank: int | None = None) -> tuple[np.ndarray, Factors]:
    """The checked weights and factors of a model or a pair, on the rows that ``axes`` keeps."""
    if hasattr(model, "factor_matrices"):  # pyttb's ktensor
        model = model.weights, model.factor_matrices
    try:
        weights, factors = model
        if np.ndim(weights) > 1:
            raise ValueError
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a model or a pair (weights, factors)") from None
    if isinstance(factors, Sequence) and len(factors) == len(axes.shape):
        factors = list(factors)
        for mode, length in enumerate(axes.shape):
            if (ids := axes.ids(mode)) is not None and np.shape(factors[mode])[:1] == (length,):
                factors[mode] = plain(factors[mode])[ids]
    factors = checks.factor_list(factors, axes.kept, name, rank)
    rank = factors[0].shape[1]
    weights = np.ones(rank) if weights is None else checks.real_array(weights, f"the weights of {name}")
    if weights.shape != (rank,):
        raise ValueError(f"{name} has {weights.size} weights, not {rank}")
    return weights, factors
