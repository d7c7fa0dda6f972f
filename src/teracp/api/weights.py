"""Turns ``cell_weights`` into an array that lines up with the data."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.axes import Axes, label_array, same_labels
from ..core.tensor import SparseTensor
from ..machine.arrays import plain


def checked(given: Any, tensor: Any, axes: Axes) -> np.ndarray | None:
    """One weight for each listed cell, or an array of the data's order that broadcasts against it."""
    if given is None:
        return None
    if isinstance(tensor, SparseTensor):
        weights = _of_listed(given, tensor)
    elif isinstance(given, SparseTensor):
        raise TypeError("cell_weights for dense data must be an array, not a SparseTensor")
    else:
        weights = _of_dense(given, axes)
    least, most = weights.min(initial=0), weights.max(initial=0)
    if not (least >= 0 and np.isfinite(most)):
        place = np.unravel_index(np.argmin((weights >= 0) & np.isfinite(weights)), weights.shape)
        raise ValueError(
            f"cell_weights must be finite and not negative, but {list(map(int, place))} is {weights[place]}"
        )
    return weights


def _numbers(given: Any) -> np.ndarray:
    array = plain(given.filled(0) if np.ma.isMaskedArray(given) else given)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"cell_weights must be real numbers, not {array.dtype}")
    return array


def _of_listed(given: Any, tensor: SparseTensor) -> np.ndarray:
    if isinstance(given, SparseTensor):
        labelled = [(a, b) for a, b in zip(given.labels, tensor.labels) if a is not None and b is not None]
        if not np.array_equal(given.coords, tensor.coords) or not all(same_labels(*pair) for pair in labelled):
            raise ValueError("cell_weights must list the same cells as the data: zeros stay listed if absent='missing'")
        given = given.values
    weights = _numbers(given)
    if weights.shape != (tensor.nnz,):
        raise ValueError(
            f"cell_weights needs one number for each of the {tensor.nnz:,} listed cells, in the order of X.coords, "
            f"but has shape {weights.shape}"
        )
    return weights.astype(np.float64, copy=False)


def _of_dense(given: Any, axes: Axes) -> np.ndarray:
    if hasattr(given, "dims") and axes.names:  # xarray's broadcasts by name
        given = _by_name(given, axes)
    weights, order = _numbers(given), len(axes.shape)
    lengths = (1,) * (order - weights.ndim) + weights.shape
    if weights.ndim > order or any(length not in (1, whole) for length, whole in zip(lengths, axes.shape)):
        raise ValueError(f"cell_weights of shape {weights.shape} do not broadcast against the data's {axes.shape}")
    return weights.reshape(lengths)


def _by_name(given: Any, axes: Axes) -> Any:
    names = axes.names or ()
    if foreign := [dim for dim in given.dims if dim not in names]:
        raise ValueError(f"cell_weights has the mode {foreign[0]!r}, which the data lacks")
    for name, labels in zip(names, axes.labels):
        labelled = name in given.dims and name in given.coords
        if labelled and labels is not None and not same_labels(label_array(given[name].values), labels):
            raise ValueError(f"cell_weights and the data have different labels in {name}: align them first")
    return given.expand_dims([name for name in names if name not in given.dims]).transpose(*names).values
