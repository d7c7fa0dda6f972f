"""Lines new data up with a model's rows, so that a label is never taken for another."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..axes import same_labels
from ..foreign import as_tensor
from ..model import CPModel
from ..tensor import SparseTensor


def aligned(model: CPModel, X: Any, free: int | None = None) -> Any:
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
