"""``load``'s options ``names`` and ``axes``."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..core.axes import Axes
from ..core.foreign import as_tensor
from ..core.labelled import labelled
from ..core.tensor import SparseTensor


def _listed(given: Any) -> list[Any]:
    return [part.strip() or None for part in given.split(",")] if isinstance(given, str) else list(given)


def with_axes(tensor: Any, names: Any = None, axes: Any = None, find: Callable[[str], np.ndarray] | None = None) -> Any:
    """``find`` gives the vector of a name. A mode that has no name takes that of its vector."""
    data, own = as_tensor(tensor)
    order = len(own.shape)
    if isinstance(axes, Mapping):
        if names is not None:
            raise ValueError("the keys of `axes` name the modes, so `names` cannot be given too")
        names, axes = list(axes), list(axes.values())
    given = [] if axes is None else _listed(axes)
    if find is None and any(isinstance(item, str) for item in given):
        raise ValueError("only a .mat file has vectors that `axes` can name: give the labels themselves")
    vectors = [find(item) if find and isinstance(item, str) else item for item in given]
    labels, found_names = list(own.labels), [own.name(mode) for mode in range(order)]
    for mode, item, values in zip(_modes(vectors, own.shape), given, vectors):
        if values is not None:
            labels[mode] = values
        if isinstance(item, str) and own.names is None:
            found_names[mode] = item if given.count(item) == 1 else f"{item} {mode}"
    names = found_names if names is None else [new or f"mode {mode}" for mode, new in enumerate(_listed(names))]
    result = Axes.of(own.shape, names, labels, own.base)
    if isinstance(data, SparseTensor):
        return SparseTensor.from_sorted(data.coords, data.values, result, data.absent)
    return labelled(data, result)


def _modes(vectors: list[Any], shape: tuple[int, ...]) -> list[int]:
    """With one for each mode they are in order. Fewer go by their lengths."""
    if len(vectors) == len(shape):
        return list(range(len(shape)))
    lengths = [0 if values is None else len(values) for values in vectors]
    if any(shape.count(length) != 1 or lengths.count(length) != 1 for length in lengths):
        raise ValueError(
            f"axes of lengths {lengths} do not each fit one mode of {shape}: "
            "give one for each mode, in order, and leave empty those that have none"
        )
    return [shape.index(length) for length in lengths]
