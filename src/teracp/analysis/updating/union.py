"""A model's rows and new data's, as one set of axes."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...core.alignment import mode_order, row_map
from ...core.axes import TEXT, Axes
from ...core.foreign import as_tensor
from ...core.labelled import Labelled, labelled
from ...core.source import Source
from ...core.tensor import SparseTensor
from ...engines.sparse.cells import rows_in_use


class Union(NamedTuple):
    axes: Axes
    old: list[np.ndarray]  #: by mode: where each of the model's rows is
    new: list[np.ndarray]  #: and each of the data's
    data: SparseTensor | np.ndarray  #: on its own rows, with the model's order of modes
    growing: int | None  #: the mode along which all the data's slices are new, such as time

    def added(self, mode: int) -> np.ndarray:
        """Whether each row is one that the model lacked."""
        added = np.ones(self.axes.kept[mode], bool)
        added[self.old[mode]] = False
        return added

    def widened(self, mode: int, rows: np.ndarray) -> np.ndarray:
        """Something for each of the model's rows, with zeros for the added ones."""
        wide = np.zeros((self.axes.kept[mode], *rows.shape[1:]))
        wide[self.old[mode]] = rows
        return wide

    def placed(self, listed: SparseTensor) -> np.ndarray:
        """The rows of the union for cells on the data's rows."""
        return np.stack([rows[column] for rows, column in zip(self.new, listed.coords.T)], axis=1)


class _Mode(NamedTuple):
    length: int
    labels: np.ndarray | None
    old: np.ndarray
    new: np.ndarray


def union_of(ours: Axes, X: Any, mode: int | None) -> Union:
    """Rows go by label, or by index in a sparse tensor. Without labels, the slices along ``mode`` are appended."""
    order = len(ours.shape)
    X = np.asarray(X) if isinstance(X, list | tuple) else X
    if len(getattr(X, "shape", ())) == order - 1 and not isinstance(X, SparseTensor) and not hasattr(X, "columns"):
        X, mode = _as_slice(ours, X, mode)
    data, theirs = as_tensor(X)
    places = mode_order(ours, theirs)
    sparse = isinstance(data, SparseTensor)
    by_label = [ours.labelled(m) and theirs.labelled(place) for m, place in enumerate(places)]
    if mode is None:
        mode = _appended_mode(ours, [theirs.shape[place] for place in places], by_label, sparse)
    if sparse:
        cells, theirs = rows_in_use(data)
        shape = [theirs.kept[place] for place in places]
        data = SparseTensor(cells.coords[:, places], data.values, shape, absent=data.absent)
    else:
        data = np.transpose(Source(data).whole(), places).astype(np.float64)
    modes = []
    for m, place in enumerate(places):
        if by_label[m]:
            modes.append(_by_label(ours, m, theirs, place))
        else:
            modes.append(_by_index(ours, m, theirs, place, append=m == mode, sparse=sparse))
    lengths, labels, old, new = zip(*modes)
    union = Union(dataclasses.replace(ours, shape=lengths, labels=labels), list(old), list(new), data, None)
    return union._replace(growing=_growing(union, mode))


def _as_slice(ours: Axes, X: Any, mode: int | None) -> tuple[Any, int]:
    """One slice, with the mode that it lacks."""
    order = len(ours.shape)
    names = getattr(X, "dims", None) or getattr(X, "modes", None)
    if mode is None:
        fitting = [m for m in range(order) if ours.name(m) not in (names or ())]
        if len(fitting) > 1:
            fitting = [m for m in fitting if tuple(np.delete(ours.kept, m)) == tuple(X.shape)]
        if len(fitting) != 1:
            raise ValueError("the data has one mode less than the model: give `mode`, along which it is a new slice")
        (mode,) = fitting
    if hasattr(X, "dims"):
        return X.expand_dims(ours.name(mode), mode), mode
    if not isinstance(X, Labelled):
        return np.expand_dims(X, mode), mode
    array = np.expand_dims(np.asarray(X), mode)
    names = names and (*names[:mode], ours.name(mode), *names[mode:])
    return labelled(array, Axes(array.shape, names, (*X.labels[:mode], None, *X.labels[mode:]))), mode


def _appended_mode(ours: Axes, lengths: list[int], by_label: list[bool], sparse: bool) -> int | None:
    """Dense data's only mode of another length. Positions alone never say that slices are old ones."""
    bare = [mode for mode, labels in enumerate(by_label) if not labels]
    differing = [mode for mode in bare if lengths[mode] != ours.shape[mode]]
    if sparse:
        if len(differing) == 1 and lengths[mode := differing[0]] < ours.shape[mode] and ours.ids(mode) is None:
            raise ValueError(
                f"{ours.name(mode)} is shorter in the data than in the model: give `mode` if those slices are new, "
                "or give the data the model's shape if its indices are the model's"
            )
        return None
    if len(differing) == 1:
        return differing[0]
    if differing or not any(by_label):
        raise ValueError("without labels, give `mode`, along which the slices are new, and keep the other lengths")
    return None


def _by_label(ours: Axes, mode: int, theirs: Axes, place: int) -> _Mode:
    name, own, other = ours.name(mode), ours.row_labels(mode), theirs.row_labels(place)
    bins = ours.reading(mode).unit, theirs.reading(place).unit
    if bins[0] != bins[1] and (all(bins) or (bins[0] and theirs.readings)):
        raise ValueError(f"{name} is binned by {bins[0]}, and the data {f'by {bins[1]}' if bins[1] else 'is not'}")
    rows = _equal_labels(own, other)
    if rows is None:
        rows = row_map(ours, mode, theirs, place)
        rows = np.arange(len(own)) if rows is None else rows.astype(np.int64)
    unseen = rows < 0
    rows[unseen] = len(own) + np.arange(unseen.sum())
    if np.bincount(rows).max() > 1 or len(np.unique(other[unseen])) < unseen.sum():
        raise ValueError(f"several of the data's labels are one row of the model's {name}: make them one label")
    labels = _joined(own, other[unseen], name) if unseen.any() else own
    return _Mode(len(labels), labels, np.arange(len(own)), rows)


def _equal_labels(own: np.ndarray, other: np.ndarray) -> np.ndarray | None:
    """``row_map``, where no label can be another spelling of one of ours. Reading them would be most of an update."""
    if own.dtype != other.dtype or own.dtype.kind not in "iuMT":
        return None
    index, asked = (pd.Index(labels, object if labels.dtype == TEXT else None) for labels in (own, other))
    if not index.is_unique:
        return None
    rows = index.get_indexer(asked)
    return None if own.dtype == TEXT and (rows < 0).any() else rows


def _joined(own: np.ndarray, added: np.ndarray, name: str) -> np.ndarray:
    kinds = {own.dtype.kind, added.dtype.kind}
    if kinds == set("iu"):  # NumPy would make floats of them, and round long ids
        return np.array([*own.tolist(), *added.tolist()], np.int64 if min(own.min(), added.min()) < 0 else np.uint64)
    if len(kinds) == 1 or kinds <= set("iuf"):
        return np.concatenate([own, added])
    if own.dtype.kind in "Mm":
        raise ValueError(f"the model's {name} holds times, and the data has the label {str(added[0])!r}")
    return np.concatenate([own.astype(TEXT), added.astype(TEXT)])


def _by_index(ours: Axes, mode: int, theirs: Axes, place: int, append: bool, sparse: bool) -> _Mode:
    name, have, given = ours.name(mode), ours.shape[mode], theirs.shape[place]
    length = have + given if append else max(have, given)
    if not sparse and not append and given != have:
        raise ValueError(f"{name} has length {given} in the data, and {have} in the model")
    if ours.labelled(mode) and length > have:
        raise ValueError(f"the model's {name} has labels, so its new rows need labels too")
    old, new = _indices(ours, mode), _indices(theirs, place) + (have if append else 0)
    if ours.labelled(mode):
        return _Mode(length, ours.labels[mode], old, new)
    ids = np.union1d(old, new)
    labels = None if len(ids) == length else ids + ours.base
    return _Mode(length, labels, np.searchsorted(ids, old), np.searchsorted(ids, new))


def _indices(axes: Axes, mode: int) -> np.ndarray:
    ids = axes.ids(mode)
    return np.arange(axes.shape[mode]) if ids is None else ids


def _growing(union: Union, asked: int | None) -> int | None:
    """Of several such modes, one of times, or else the last."""
    modes, data = [], union.data
    for mode, rows in enumerate(union.new):
        used = rows[data.coords[:, mode]] if isinstance(data, SparseTensor) and data.nnz else rows
        if union.added(mode)[used].all():
            modes.append(mode)
    if asked is not None and asked not in modes:
        raise ValueError(f"the model already has some of the data's {union.axes.name(asked)}: leave `mode` out")
    if asked is not None:
        return asked
    return max(modes, key=lambda mode: (union.axes.row_labels(mode).dtype.kind in "Mm", mode), default=None)
