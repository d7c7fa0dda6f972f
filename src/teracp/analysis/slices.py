"""Some of a tensor's slices, and data on a model's own rows, as refits need them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..core.alignment import aligned
from ..core.axes import Axes
from ..core.labelled import labelled
from ..core.model import Model
from ..core.source import Box, Source
from ..core.tensor import SparseTensor
from ..machine import memory


class _Slices:
    """Ascending slices of data that is read only in blocks."""

    def __init__(self, data: Any, mode: int, rows: np.ndarray) -> None:
        self._source, self._mode, self._rows = Source(data), mode, rows
        self.shape = _replaced(self._source.shape, mode, len(rows))
        self.dtype = self._source.dtype
        self.chunks = self._source.chunks
        self.storage_order = self._source.modes

    def __getitem__(self, box: Box) -> np.ndarray:
        rows = self._rows[box[self._mode]]
        block = self._source.read(_replaced(box, self._mode, slice(int(rows[0]), int(rows[-1]) + 1)))
        return block.take(rows - rows[0], self._mode)


def _replaced(items: tuple[Any, ...], place: int, item: Any) -> tuple[Any, ...]:
    return (*items[:place], item, *items[place + 1 :])


def take(data: Any, axes: Axes, mode: int, rows: np.ndarray) -> Any:
    """Slices in ascending order, with their labels. One that is listed twice comes twice."""
    labels = axes.labels[mode]
    labels = rows + axes.base if labels is None else labels[rows]
    shape = _replaced(axes.shape, mode, len(rows))
    taken = Axes(shape, axes.names, _replaced(axes.labels, mode, labels), axes.base, axes.readings)
    if not isinstance(data, SparseTensor):
        return labelled(data.take(rows, mode) if type(data) is np.ndarray else _Slices(data, mode, rows), taken)
    column = data.coords[:, mode]
    first = np.searchsorted(rows, column)
    copies = np.searchsorted(rows, column, "right") - first
    coords = data.coords.repeat(copies, axis=0).astype(np.int64)
    coords[:, mode] = (first - (copies.cumsum() - copies)).repeat(copies) + np.arange(len(coords))
    tensor = SparseTensor(coords, data.values.repeat(copies), shape, absent=data.absent)
    tensor.axes = taken
    return tensor


def on_model_rows(model: Model, X: Any) -> tuple[Any, Axes]:
    """The data in memory, with the model's order of modes and rows, and axes that label every row."""
    lined_up, kept = aligned(model, X), model.axes.kept
    axes = Axes(kept, model.modes, tuple(map(model.axes.row_labels, range(len(kept)))))
    if isinstance(lined_up.data, SparseTensor):
        return SparseTensor.from_sorted(lined_up.data.coords, lined_up.data.values, axes, lined_up.data.absent), axes
    source = Source(lined_up.data)
    copies = 5  # the data, the model, their difference, and a resample with its random numbers
    memory.require(copies * 8 * math.prod(kept), memory.budget(None), "resampling the whole tensor")
    array = np.full(kept, np.nan, source.dtype)
    rows = [np.arange(length) if own is None else own for own, length in zip(lined_up.rows, kept)]
    array[np.ix_(*rows)] = source.whole().transpose(lined_up.modes)
    return array, axes
