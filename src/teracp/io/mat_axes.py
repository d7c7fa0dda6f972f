"""The names and labels that a MATLAB file gives an array's modes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..core.axes import Axes
from .mat_contents import Cells


def vector(item: Any) -> np.ndarray | None:
    """A row or column of numbers, a cell array of texts or numbers, or the rows of a matrix of characters."""
    if isinstance(item, str):
        return np.array([item]) if item else None
    if isinstance(item, Cells):
        parts = [part for element in item if (part := vector(element)) is not None and len(part) == 1]
        return np.concatenate(parts) if parts and len(parts) == len(item) else None
    if not hasattr(item, "dtype") or item.dtype.kind not in "biuf" or sum(n != 1 for n in item.shape) > 1:
        return None
    values = np.ravel(item)
    # MATLAB stores whole numbers in the smallest type that holds them, in which arithmetic would wrap.
    return (
        (values.astype(np.int64) if values.dtype.kind in "iu" and values.itemsize < 8 else values)
        if len(values)
        else None
    )


def _fitting(item: Any, length: int) -> np.ndarray | None:
    """Labels that repeat cannot tell the rows apart."""
    labels = vector(item)
    return labels if labels is not None and len(labels) == len(np.unique(labels)) == length else None


def own_axes(holder: Mapping[str, Any], field: str, shape: tuple[int, ...], is_file: bool) -> Axes | None:
    """From the struct or the file that holds an array as ``field``, if its layout is one that we know."""
    if field == "data" and all(isinstance(holder.get(name), Cells) for name in ("axisscale", "label")):
        return _of_dataset(holder, shape)
    # Loose variables may share those names by chance, so they need the list of files too.
    if len(shape) == 3 and {"Em", "Ex", *(["filelist"] if is_file else [])} <= set(holder):
        labels = [_fitting(holder.get(name), length) for name, length in zip(("filelist", "Em", "Ex"), shape)]
        if labels[1] is not None and labels[2] is not None:
            return Axes.of(shape, ("sample", "emission", "excitation"), labels)
    return None


def _of_dataset(dataset: Mapping[str, Any], shape: tuple[int, ...]) -> Axes:
    """PLS Toolbox keeps cell arrays with a row for each mode: its values, and then their name."""
    order, names, labels = len(shape), [], []
    for mode, length in enumerate(shape):
        found = [_fitting(_at(dataset[field], mode), length) for field in ("label", "axisscale")]
        usable = [values for values in (found if mode == 0 else found[::-1]) if values is not None]
        labels.append(usable[0] if usable else None)  # samples go by name, and variables by their scale
        titles = [
            _at(dataset["axisscale"], order + mode),
            _at(dataset.get("title"), mode),
            _at(dataset["label"], order + mode),
        ]
        names.append(next((title for title in titles if isinstance(title, str) and title), f"mode {mode}"))
    names = [name if names.count(name) == 1 else f"{name} {mode}" for mode, name in enumerate(names)]
    return Axes.of(shape, names, labels)


def _at(cells: Any, place: int) -> Any:
    return cells[place] if isinstance(cells, Sequence) and place < len(cells) else None
