"""Reads a transposed lazy xarray in the order of its file.

xarray records a lazy transpose as an index for every cell, which is a hundred times slower to read through than
slices are, and takes several times a block's memory. It has no public way to undo one.
"""

from __future__ import annotations

import copy
import sys
from typing import Any

import numpy as np

from ..machine.arrays import inverse
from .stores import library


def by_slices(data: Any) -> Any:
    """Something that gives the same boxes as ``data``: itself, unless it is such an xarray."""
    found = _untransposed(data._data) if library(data) == "xarray" and hasattr(data, "_data") else None
    return data if found is None else _Transposed(type(data), *found)


class _Transposed:
    def __init__(self, variable_type: type, lazy: Any, modes: list[int]) -> None:
        self._variable = variable_type([f"mode_{mode}" for mode in modes], lazy)
        self._modes = modes

    def __getitem__(self, box: tuple[slice, ...]) -> np.ndarray:
        return self._variable[tuple(box[mode] for mode in self._modes)].values.transpose(inverse(self._modes))


def _untransposed(lazy: Any) -> tuple[Any, list[int]] | None:
    """xarray's chain of lazy wrappers without its transpose, and the mode that each of its axes stands for."""
    indexing = sys.modules["xarray.core.indexing"]
    if not isinstance(lazy, indexing.LazilyVectorizedIndexedArray):
        keeps_axes = indexing.CopyOnWriteArray, indexing.MemoryCachedArray
        decodes = hasattr(lazy, "func") and hasattr(lazy, "array")
        if not (decodes or isinstance(lazy, keeps_axes)) or (found := _untransposed(lazy.array)) is None:
            return None
        wrapper = copy.copy(lazy)
        wrapper.array = found[0]
        return wrapper, found[1]
    single = [mode for mode, length in enumerate(lazy.shape) if length == 1]
    modes, key = [], []
    for rows in lazy.key.tuple:
        along = [mode for mode, length in enumerate(rows.shape) if length > 1]
        if len(along) > 1:
            return None
        if along or single:
            modes.append(along[0] if along else single.pop())
            key.append(_as_slice(rows.ravel()))
        else:
            key.append(rows.item())
    if sorted(modes) != list(range(len(lazy.shape))):
        return None
    return indexing.LazilyIndexedArray(lazy.array, indexing.OuterIndexer(tuple(key))), modes


def _as_slice(rows: np.ndarray) -> Any:
    return slice(int(rows[0]), int(rows[-1]) + 1) if rows[0] >= 0 and (np.diff(rows) == 1).all() else rows
