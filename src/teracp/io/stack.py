"""A matrix for each sample, stacked into a labelled cube."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from ..core.axes import Axes, same_labels
from ..core.labelled import labelled
from ..machine import memory
from .matrix import matrix_of
from .samples import samples_of

SAME_STEP = 1e-3  # labels closer than this share of a step are one: 232.03 and a float32's 232.0299988


def read(source: Any, header: bool | None = None, decimal: str | None = None) -> Any:
    """The first sample sets the order of the rows and columns."""
    items, labels = samples_of(source)
    files = [os.fspath(item) if isinstance(item, str | os.PathLike) else None for item in items]
    titles = [file or f"sample {labels[place] if labels else place}" for place, file in enumerate(files)]
    values, first = matrix_of(items[0], header, decimal)
    memory.require(8 * len(items) * values.size, memory.budget(None), "the stacked samples")
    cube = np.empty((len(items), *values.shape))
    for place, item in enumerate(items):
        values, axes = matrix_of(item, header, decimal) if place else (values, first)
        if len(axes.shape) != 2:
            raise ValueError(f"{titles[place]} has {len(axes.shape)} modes, and a sample must be a matrix")
        if first.names and axes.names == first.names[::-1]:
            values, axes = values.T, Axes(axes.shape[::-1], first.names, axes.labels[::-1])
        cube[place] = values[np.ix_(*(_rows(first, axes, mode, titles[0], titles[place]) for mode in (0, 1)))]
    names = first.names if first.names and "sample" not in first.names else ("row", "column")
    return labelled(cube, Axes.of(cube.shape, ["sample", *names], [labels, *first.labels]))


def _rows(first: Axes, other: Axes, mode: int, first_title: str, title: str) -> np.ndarray:
    """The other's row for each of the first's."""
    ours, theirs, what = first.labels[mode], other.labels[mode], ("rows", "columns")[mode]
    if ours is None and theirs is None and first.shape[mode] == other.shape[mode]:
        return np.arange(first.shape[mode])
    detail = ""
    if ours is not None and theirs is not None:
        distinct, counts = np.unique(theirs, return_counts=True)
        if counts.max() > 1:
            raise ValueError(f"{title} has two {what} labelled {distinct[counts.argmax()]}")
        if len(ours) == len(theirs) and _agree(np.sort(ours), distinct):
            return np.argsort(theirs)[np.argsort(np.argsort(ours))]
        odd = set(ours.tolist()) ^ set(theirs.tolist())
        detail = f". Only one of them has {min(odd, key=str)}"
    raise ValueError(
        f"the samples' {what} differ: {title} has {_extent(other, mode)}, "
        f"and {first_title} has {_extent(first, mode)}{detail}"
    )


def _agree(ours: np.ndarray, theirs: np.ndarray) -> bool:
    if {ours.dtype.kind, theirs.dtype.kind} <= set("iuf") and len(ours) > 1:
        return bool(abs(ours - theirs.astype(float)).max() <= SAME_STEP * np.diff(ours).min())
    return same_labels(ours, theirs)


def _extent(axes: Axes, mode: int) -> str:
    labels = axes.labels[mode]
    return f"{axes.shape[mode]} " + ("without labels" if labels is None else f"from {labels[0]} to {labels[-1]}")
