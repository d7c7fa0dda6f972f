"""Data centred and scaled as a model's was, so that the factors alone can be compared with it."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from ..core.alignment import aligned, mode_order
from ..core.axes import Axes
from ..core.foreign import as_tensor
from ..core.labelled import labelled
from ..core.model import Model
from ..core.preprocessed import Preprocessed
from ..core.preprocessing import Preprocessing
from ..core.seams import Layout
from ..core.source import Source
from ..core.tensor import SparseTensor
from ..engines.resources import Resources
from ..engines.sparse.cells import rows_in_use
from ..engines.tallies import DenseTally, ListedTally, Tally
from ..machine import memory
from ..machine.monitor import Monitor
from ..machine.progress import Progress
from ..machine.threads import SERIAL
from ..strategies import standardise


class AsFitted(NamedTuple):
    model: Model  #: without preprocessing
    data: Any
    preprocessing: Preprocessing | None  #: on the modes and rows of ``data``


def as_fitted(model: Model, X: Any, free: int | None = None) -> AsFitted:
    """The slices along ``free`` may be new. They share what the model has across that mode, and the rest is their own.

    A cell in a fiber whose mean the model does not know becomes missing.
    """
    own = model.preprocessing
    if own is None:
        return AsFitted(model, X, None)
    lined_up, bare = aligned(model, X, free), dataclasses.replace(model, preprocessing=None)
    shared = own if free is None else own.shared_along(free)
    center = [lined_up.modes[mode] for mode in own.means if mode not in shared.means]
    scale = {lined_up.modes[mode]: own.sizes.get(mode, 1.0) for mode in own.scales if mode not in shared.scales}
    shared = shared.arranged(lined_up.modes, lined_up.rows)
    if not isinstance(lined_up.data, SparseTensor):
        source, axes = Source(lined_up.data), as_tensor(X)[1]
        found = _completed(shared, tally_of(source), axes, center, scale)
        return AsFitted(bare, labelled(Preprocessed(source, found), axes), found)
    data = lined_up.data
    if own.means and data.absent == "zero":
        raise ValueError("the model's center would fill every unlisted zero of sparse data: give dense data")
    coords, axes = _labelled_cells(model, X, data, free)
    values = data.values
    if shared.means:
        known = ~np.isnan(shared.applied(values, coords))
        coords, values = coords[known], values[known]
    tally = ListedTally(coords, values, axes.shape, data.absent == "zero", Layout())
    found = _completed(shared, tally, axes, center, scale)
    tensor = SparseTensor(coords, tally.applied(found), axes.shape, absent=data.absent)
    tensor.axes = axes
    return AsFitted(bare, tensor, found)


def tally_of(source: Source) -> DenseTally:
    """Outside a fit."""
    return DenseTally(source, Resources(memory.budget(None), SERIAL, Monitor(Progress(False))))


def _completed(
    shared: Preprocessing, tally: Tally, axes: Axes, center: list[int], scale: dict[int, float]
) -> Preprocessing:
    """``scale`` has the root mean square that a mode's slices are to get."""
    needed = standardise.working_bytes(tally.shape, center, list(scale))
    memory.require(needed, memory.budget(None), "finding the new slices' means and scales")
    found = standardise.measure(tally, axes, center, list(scale), shared)
    return Preprocessing(found.means, found.scales | {mode: found.scales[mode] / size for mode, size in scale.items()})


def _labelled_cells(model: Model, X: Any, lined_up: SparseTensor, free: int | None) -> tuple[np.ndarray, Axes]:
    """The coordinates as factor rows, and axes that label every row, so that none is taken for an unused id."""
    coords, shape = lined_up.coords, list(model.axes.kept)
    labels: list[np.ndarray | None] = list(map(model.axes.row_labels, range(len(shape))))
    if free is None:
        return coords, Axes(tuple(shape), model.modes, tuple(labels))
    theirs = rows_in_use(as_tensor(X)[0])[1]
    place = mode_order(model.axes, theirs)[free]
    shape[free], labels[free] = theirs.kept[place], theirs.labels[place]
    if theirs.ids(place) is not None:
        coords = coords.copy()
        coords[:, free] = theirs.rows_of_indices(place, coords[:, free])
    return coords, Axes(tuple(shape), model.modes, tuple(labels), theirs.base)
