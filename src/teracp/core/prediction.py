"""A model's values in cells that are given by index or by label."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..machine.arrays import plain
from . import checks
from .algebra import evaluate
from .model import Model


def rows(model: Model, cells: Any) -> np.ndarray:
    """The factor rows of cells given as ``predict`` takes them. An id that was not in use is -1."""
    axes, order = model.axes, len(model.shape)
    if isinstance(cells, Mapping) or hasattr(cells, "columns"):
        named = {axes.number(key): cells[key] for key in getattr(cells, "columns", cells) if _is_mode(model, key)}
        if absent := [axes.name(mode) for mode in range(order) if mode not in named]:
            raise ValueError(f"labels are needed for {', '.join(absent)}")
        arrays = (np.asarray(named[m], None if hasattr(named[m], "dtype") else object) for m in range(order))
        found = [axes.rows_of_labels(m, np.atleast_1d(array)) for m, array in enumerate(arrays)]
    elif (array := np.atleast_2d(plain(cells))).dtype.kind in "OUTM" and array.shape[1:] == (order,):
        found = [axes.rows_of_labels(mode, array[:, mode]) for mode in range(order)]
    else:
        coords, _ = checks.coordinates(array, model.shape)
        found = [axes.rows_of_indices(mode, coords[:, mode]).astype(np.int64) for mode in range(order)]
    return np.stack(np.broadcast_arrays(*found), axis=1)


def _is_mode(model: Model, key: Any) -> bool:
    return not isinstance(key, str) or key in (model.modes or ())


def predict(model: Model, cells: Any, unseen: str = "error") -> np.ndarray:
    """The model's value in some cells."""
    if unseen != "error":
        raise ValueError(f'unseen must be "error", not {unseen!r}')
    found = rows(model, cells)
    unused = (found < 0).any(axis=1)
    if unused.any() and model.info.absent == "missing":
        raise ValueError(f"cell {np.argmax(unused)} has an id that the data never had, so nothing is known of it")
    return np.where(unused, 0, evaluate(model.factors, found, model.weights))
