"""``split``: a tensor as two, one to fit and one to judge the model by."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from ..core import checks
from ..core.axes import Axes
from ..core.foreign import as_tensor
from ..core.labelled import labelled
from ..core.source import Source
from ..core.tensor import SparseTensor


def split(X: Any, test: float = 0.2, *, by: int | str | None = None, seed: int = 0) -> tuple[Any, Any]:
    """Two tensors with the same labels, ``train`` and ``test``. Each known or listed cell is in one of them.

    Args:
        test: the share of the cells to hold out. In dense data, the other part's cells are NaN.
        by: a mode of time. Its last slices are held out instead, and each part has only its own labels there.
        seed: of the random choice.
    """
    if not 0 < checks.amount(test, "the share to hold out") < 1:
        raise ValueError(f"the share to hold out must be between 0 and 1, not {test!r}")
    rng = np.random.default_rng(checks.whole(seed, "seed", 0))
    data, axes = as_tensor(X)
    if not isinstance(data, SparseTensor):
        data = Source(data).whole()
        data = data.astype(checks.working_dtype(data.dtype), copy=False)
    if by is not None:
        return _in_time(data, axes, axes.number(by), test)
    if isinstance(data, SparseTensor):
        held = _drawn(data.nnz, test, rng)
        train, held_out = (
            SparseTensor.from_sorted(data.coords[part], data.values[part], axes, data.absent) for part in (~held, held)
        )
        return train, held_out
    held = ~np.isnan(data)
    held[held.copy()] = _drawn(int(held.sum()), test, rng)
    return _dense(np.where(held, np.nan, data), axes), _dense(np.where(held, data, np.nan), axes)


def _drawn(count: int, share: float, rng: np.random.Generator) -> np.ndarray:
    if count < 2:
        raise ValueError("a split needs at least two known cells")
    held = np.arange(count) < min(max(round(share * count), 1), count - 1)
    rng.shuffle(held)
    return held


def _dense(array: np.ndarray, axes: Axes) -> Any:
    return labelled(array, axes) if axes.names or any(own is not None for own in axes.labels) else array


def _in_time(data: SparseTensor | np.ndarray, axes: Axes, mode: int, share: float) -> tuple[Any, Any]:
    """Dates and numbers go by their value, and other labels by the order that they have."""
    if isinstance(data, SparseTensor):
        from ..engines.sparse.cells import rows_in_use

        cells, in_use = rows_in_use(data)
        labels, rows = in_use.row_labels(mode), cells.coords[:, mode].astype(np.int64)
        counts = np.bincount(rows, minlength=len(labels))
    else:
        labels = axes.row_labels(mode)
        counts = np.count_nonzero(~np.isnan(np.moveaxis(data, mode, 0)), axis=tuple(range(1, data.ndim)))
    order = np.argsort(labels, kind="stable") if labels.dtype.kind in "iufMm" else np.arange(len(labels))
    before = counts[order].cumsum()
    cuts = np.flatnonzero((before > 0) & (before < before[-1]))
    if not len(cuts):
        raise ValueError(f"a split by {axes.name(mode)} needs cells in at least two of its slices")
    cut = cuts[np.argmin(abs(before[cuts] - (1 - share) * before[-1]))] + 1
    parts = []
    for kept in (order[:cut], order[cut:]):
        shape = (*axes.shape[:mode], len(kept), *axes.shape[mode + 1 :])
        own = dataclasses.replace(
            axes, shape=shape, labels=(*axes.labels[:mode], labels[kept], *axes.labels[mode + 1 :])
        )
        if isinstance(data, SparseTensor):
            places = np.full(len(labels), -1)
            places[kept] = np.arange(len(kept))
            coords, inside = data.coords.astype(np.int64), places[rows] >= 0
            coords[:, mode] = places[rows]
            tensor = SparseTensor(coords[inside], data.values[inside], shape, absent=data.absent)
            tensor.axes = own
            parts.append(tensor)
        else:
            parts.append(labelled(data.take(kept, axis=mode), own))
    return parts[0], parts[1]
