"""Lines one set of axes up with another, so that a mode or a label is never taken for another.

``mode_order`` and ``row_map`` are the one alignment: modes go by name and rows by label wherever
both sides have them, and by position only where one side has none.
"""

from __future__ import annotations

import bisect
import copy
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .algebra import Factors
from .axes import Axes, same_labels
from .foreign import as_tensor
from .model import Model
from .tensor import SparseTensor

_POSITIONAL_NAME = re.compile(r"(column |dim_|mode )?\d+")  # what a mode is called when nobody named it


def mode_order(ours: Axes, theirs: Axes, name: str = "the data") -> list[int]:
    """Their mode for each of the model's. Modes that share no name pair up in the order that they have."""
    order = len(ours.shape)
    if len(theirs.shape) != order:
        raise ValueError(f"{name} has {len(theirs.shape)} modes, and the model has {order}")
    own, other = list(ours.names or ()), list(theirs.names or ())
    if set(own) != set(other):  # a column may have been retyped in another case
        own, other = [name.casefold() for name in own], [name.casefold() for name in other]
    shared = {name for name in own if own.count(name) == other.count(name) == 1}
    if len(shared) < order:
        shared = {name for name in shared if not _POSITIONAL_NAME.fullmatch(name)}
    by_name = {own.index(name): other.index(name) for name in shared}
    rest = (place for place in range(order) if place not in by_name.values())
    return [by_name[mode] if mode in by_name else next(rest) for mode in range(order)]


def row_map(ours: Axes, mode: int, theirs: Axes, place: int) -> np.ndarray | None:
    """Our row for each row of their mode ``place``, or -1. None if the rows are the same.

    With neither labels nor ids to go by, modes of different lengths have no row in common.
    """
    if _by_label(ours, mode, theirs, place):
        own, labels = ours.row_labels(mode), theirs.row_labels(place)
        if _other_bins(ours, mode, theirs, place):
            return np.full(len(labels), -1)
        if same_labels(own, labels):
            return None
        from .lookup import indices_of

        return ours.rows_of_indices(mode, indices_of(ours, mode, labels, binned=False))
    ids, raw = theirs.ids(place), ours.ids(mode) is not None
    if raw and ids is not None:
        return ours.rows_of_indices(mode, ids)
    if ours.kept[mode] == theirs.kept[place]:
        return None
    if raw or ours.shape[mode] == theirs.shape[place]:
        return ours.rows_of_indices(mode, np.arange(theirs.shape[place]) if ids is None else ids)
    return np.full(theirs.kept[place], -1)


def _by_label(ours: Axes, mode: int, theirs: Axes, place: int) -> bool:
    both = ours.labels[mode] is not None and theirs.labels[place] is not None
    return both and (ours.labelled(mode) or theirs.labelled(place))


def _other_bins(ours: Axes, mode: int, theirs: Axes, place: int) -> bool:
    """A month and its first day have equal labels, but are not the same row."""
    own, other = ours.reading(mode).unit, theirs.reading(place).unit
    return bool(own and other and own != other)


def lacking(ours: Axes, mode: int, theirs: Axes, place: int, row: int) -> str:
    """Why we have no row for one of theirs, as the rest of a sentence about the mode."""
    if _other_bins(ours, mode, theirs, place):
        return f"is binned by {ours.reading(mode).unit}, and the data by {theirs.reading(place).unit}"
    if _by_label(ours, mode, theirs, place):
        return f"has no label {str(theirs.row_labels(place)[row])!r}"
    if ours.ids(mode) is not None:
        return f"has no row for the id {row if (ids := theirs.ids(place)) is None else ids[row]}"
    return f"has length {theirs.shape[place]} in the data, and {ours.shape[mode]} in the model"


class Aligned(NamedTuple):
    """Data and a model that agree cell for cell.

    Sparse data is put on the model's rows, where its unlisted cells count too. Dense data may be
    too large to read, so it stays as it is, and the model is put on its rows.
    """

    original: Model
    data: Any
    modes: list[int]  #: the data's mode for each of the original's
    rows: list[np.ndarray | None]  #: by the original's mode: its row for each of the data's, or None if the same

    def arranged(self, factors: Factors) -> Factors:
        """Matrices on the original's modes and rows, put on the data's."""
        taken = [factor if rows is None else factor[rows] for factor, rows in zip(factors, self.rows)]
        return [taken[mode] for mode in np.argsort(self.modes)]

    @property
    def model(self) -> Model:
        """The weights and the factors on the data's rows, without names."""
        return Model.of(self.original.weights, self.arranged(self.original.factors))


def aligned(model: Model, X: Any, free: int | None = None) -> Aligned:
    """``X`` lined up with the model in every mode but ``free``. A row that the model lacks is refused."""
    data, axes = as_tensor(X)
    ours, order = model.axes, len(model.shape)
    modes = mode_order(ours, axes)
    if isinstance(data, SparseTensor):
        return Aligned(model, _on_our_rows(ours, data, modes, free), list(range(order)), [None] * order)
    rows = [None if mode == free else _every_row(ours, mode, axes, place) for mode, place in enumerate(modes)]
    return Aligned(model, data, modes, rows)


def _every_row(ours: Axes, mode: int, theirs: Axes, place: int) -> np.ndarray | None:
    """The row map, where each of their rows must have one of ours to itself."""
    rows = row_map(ours, mode, theirs, place)
    if rows is None:
        return None
    if (rows < 0).any():
        raise ValueError(f"{ours.name(mode)} {lacking(ours, mode, theirs, place, int(np.argmin(rows)))}")
    if (counts := np.bincount(rows)).max() > 1:
        first, second = map(str, theirs.row_labels(place)[rows == counts.argmax()][:2])
        raise ValueError(f"{first!r} and {second!r} are one row of the model's {ours.name(mode)}: make them one label")
    return rows


def _on_our_rows(ours: Axes, data: SparseTensor, modes: list[int], free: int | None) -> SparseTensor:
    theirs = data.axes
    columns, shape = [data.coords[:, place] for place in modes], list(ours.kept)
    moved = modes != sorted(modes)
    for mode, place in enumerate(modes):
        if mode == free:
            shape[mode] = theirs.shape[place]
        elif _by_label(ours, mode, theirs, place):
            if (rows := _every_row(ours, mode, theirs, place)) is not None:
                columns[mode], moved = rows[columns[mode]], True
        elif theirs.shape[place] > ours.shape[mode]:
            raise ValueError(
                f"{ours.name(mode)} has length {theirs.shape[place]} in the data, and {ours.shape[mode]} in the model"
            )
        elif ours.ids(mode) is not None:
            rows = ours.rows_of_indices(mode, columns[mode])
            if (rows < 0).any():
                raise ValueError(f"{ours.name(mode)} has no row for the id {columns[mode][np.argmin(rows)]}")
            columns[mode], moved = rows, True
    if moved or tuple(shape) != data.shape:
        tensor = SparseTensor(np.stack(columns, axis=1), data.values, shape, absent=data.absent)
    elif free is None or all(theirs.labelled(mode) for mode in range(len(modes)) if mode != free):
        return data
    else:
        tensor = copy.copy(data)
    # Without labels, a long mode that is mostly unused would be taken for raw ids and lose those rows in a fit.
    labels = [theirs.labels[place] if mode == free else np.arange(shape[mode]) for mode, place in enumerate(modes)]
    tensor.axes = Axes(tuple(shape), None, tuple(labels))
    return tensor


def listed_rows(ours: Axes, data: SparseTensor, given: Mapping[int, int], target: int) -> np.ndarray:
    """Our rows of ``target`` that the data lists together with our row ``given[mode]`` of some other modes."""
    modes, coords = mode_order(ours, data.axes), data.coords
    for mode in sorted(given, key=modes.__getitem__):
        place = modes[mode]
        indices = _their_indices(ours, mode, data.axes, place, given[mode])
        if place == 0 and len(indices) == 1:  # the cells are sorted by this mode
            column = coords[:, 0]
            coords = coords[bisect.bisect_left(column, indices[0]) : bisect.bisect_right(column, indices[0])]
        else:
            coords = coords[np.isin(coords[:, place], indices)]
    place = modes[target]
    rows = coords[:, place].astype(np.int64)
    if not _by_label(ours, target, data.axes, place):
        rows = ours.rows_of_indices(target, rows[rows < ours.shape[target]])
    elif (found := row_map(ours, target, data.axes, place)) is not None:
        rows = found[rows]
    return rows[rows >= 0]


def _their_indices(ours: Axes, mode: int, theirs: Axes, place: int, row: int) -> np.ndarray:
    if not _by_label(ours, mode, theirs, place):
        return np.array([row if (ids := ours.ids(mode)) is None else ids[row]])
    if _other_bins(ours, mode, theirs, place):
        raise ValueError(f"{ours.name(mode)} {lacking(ours, mode, theirs, place, row)}")
    rows = row_map(ours, mode, theirs, place)
    return np.array([row]) if rows is None else np.flatnonzero(rows == row)
