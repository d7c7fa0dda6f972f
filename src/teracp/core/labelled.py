"""Dense data that carries its modes' names and labels, with no library but NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from .axes import Axes


class Labelled:
    """What ``as_tensor`` takes names and labels from."""

    _axes: Axes | None = None
    shape: Any

    @property
    def axes(self) -> Axes:
        fits = self._axes is not None and self._axes.shape == tuple(self.shape)  # an array's shape can be assigned
        return self._axes if self._axes and fits else Axes.of(tuple(self.shape))

    @property
    def modes(self) -> tuple[str, ...] | None:
        return self.axes.names

    @property
    def labels(self) -> tuple[np.ndarray | None, ...]:
        """For each mode, the label of each row, or None."""
        return self.axes.labels


class LabelledArray(np.ndarray, Labelled):
    """A NumPy array with ``modes`` and ``labels``.

    They follow copies, arithmetic, ``transpose``, and indexing by slices, numbers and one list or mask.
    Any other result has none, so a label never lands on another row.
    """

    def _with(self, result: Any, axes: Axes | None) -> Any:
        if not isinstance(result, LabelledArray):
            return result
        if axes is None or axes.shape != result.shape:
            return result.view(np.ndarray)
        result._axes = axes
        return result

    def __getitem__(self, key: Any) -> Any:
        result = super().__getitem__(key)
        return self._with(result, _indexed(self.axes, key)) if isinstance(result, LabelledArray) else result

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        def bare(item: Any) -> Any:
            return item.view(np.ndarray) if isinstance(item, LabelledArray) else item

        out = options.pop("out", ())
        options = {name: bare(value) for name, value in options.items()}
        if out:
            options["out"] = tuple(map(bare, out))
        result = getattr(ufunc, method)(*map(bare, inputs), **options)
        if len(out) == 1:
            return out[0]
        if method != "__call__" or ufunc.signature or type(result) is not np.ndarray:
            return result
        whole = (item.axes for item in inputs if isinstance(item, LabelledArray) and item.shape == result.shape)
        return self._with(result.view(LabelledArray), next(whole, None))

    def copy(self, order: Any = "C") -> Any:
        return self._with(super().copy(order), self.axes)

    def astype(self, *arguments: Any, **options: Any) -> Any:
        return self._with(super().astype(*arguments, **options), self.axes)

    def sort(self, *arguments: Any, **options: Any) -> None:
        self._axes = None
        super().sort(*arguments, **options)

    def partition(self, *arguments: Any, **options: Any) -> None:
        self._axes = None
        super().partition(*arguments, **options)

    def transpose(self, *order: Any) -> Any:
        result = super().transpose(*order)
        given = order[0] if len(order) == 1 else order or None
        modes = range(self.ndim)[::-1] if given is None else np.atleast_1d(given).tolist()
        return self._with(result, _of_modes(self.axes, dict.fromkeys(modes, slice(None))))

    @property
    def T(self) -> Any:
        return self.transpose()

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy("K")

    def __reduce_ex__(self, protocol: Any) -> Any:
        return labelled, (self.view(np.ndarray), self.axes)


class LabelledSource(Labelled):
    """The same for data that is read only when it is sliced."""

    def __init__(self, source: Any, axes: Axes) -> None:
        self.source = source
        self.shape = axes.shape
        self.ndim = len(axes.shape)
        self.dtype = source.dtype
        self._axes = axes

    def __getitem__(self, key: Any) -> Any:
        block = self.source[key]
        axes = _indexed(self.axes, key)
        return labelled(block, axes) if axes and axes.shape and axes.shape == block.shape else block

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.source, dtype, copy=copy)


def labelled(data: Any, axes: Axes) -> Any:
    """Dense data on some axes, without a copy."""
    if type(data) is not np.ndarray:
        return LabelledSource(data, axes)
    array = data.view(LabelledArray)
    array._axes = axes
    return array


def unlabelled(data: Labelled) -> Any:
    return data.source if isinstance(data, LabelledSource) else np.asarray(data)


def _indexed(axes: Axes, key: Any) -> Axes | None:
    """The axes of ``data[key]``, or None if the key adds, merges or moves modes."""
    parts = list(key) if isinstance(key, tuple) else [key]
    if any(part is None or isinstance(part, bool | np.bool_) or np.ndim(part) > 1 for part in parts):
        return None
    dots = next((place for place, part in enumerate(parts) if part is ...), len(parts))
    picks = [place for place, part in enumerate(parts) if part is not ... and not isinstance(part, slice)]
    lists = sum(np.ndim(part) for part in parts)
    if lists > 1 or (lists and picks[-1] - picks[0] >= len(picks)):  # NumPy puts scattered picks first
        return None
    before, after = parts[:dots], parts[dots + 1 :]
    parts = [*before, *[slice(None)] * (len(axes.shape) - len(before) - len(after)), *after]
    return _of_modes(axes, {mode: part for mode, part in enumerate(parts) if isinstance(part, slice) or np.ndim(part)})


def _of_modes(axes: Axes, rows: dict[int, Any]) -> Axes:
    """Some rows of some modes, in the order given."""
    shape, labels = [], []
    for mode, part in rows.items():
        own = axes.labels[mode]
        part = part if isinstance(part, slice) else list(part)
        shape.append(len(np.broadcast_to(0, axes.shape[mode])[part]))
        labels.append(None if own is None else own[part])
    return Axes(tuple(shape), axes.names and tuple(axes.names[mode] for mode in rows), tuple(labels))
