"""The sparse tensor, in its one canonical form."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ..machine import memory
from ..machine.arrays import plain
from ..machine.threads import Threads, cores, spans
from . import checks
from .algebra import inner, peak, safe_scale
from .axes import Axes
from .sealed import MappedFile, seal, secured
from .sorting import STEP, index_dtype, run_heads, sort_order, take
from .source import Source

Absent = Literal["zero", "missing"]

_PARTS = ("coords", "values", "axes", "absent")  # what a pickle holds
_PRIVATE = ("_coords", "_values", "_axes", "_absent", "_file", "prepared")


class SparseTensor:
    """A tensor given by a list of cells.

    The cells are copied and sorted, and the values of a repeated coordinate are summed. The arrays cannot be
    edited in place, but ``values`` and ``absent`` can be assigned, under the same rules as here.

    Args:
        coords: zero-based indices, of shape (entries, order).
        values: one real number per entry. float32 stays float32, and the rest becomes float64.
        shape: the modes' lengths. By default, just enough for ``coords``.
        absent: what an unlisted cell is: "zero", or "missing" (unknown, as in ratings). With
            "missing", NaN values are left out and zeros are kept; with "zero", zeros are left out.
        modes: a name for each mode.
        labels: for each mode, a label for each row, or None.
    """

    def __init__(
        self,
        coords: Any,
        values: Any,
        shape: Sequence[int] | None = None,
        *,
        absent: Absent = "zero",
        modes: Sequence[str] | None = None,
        labels: Sequence[Any] | None = None,
    ) -> None:
        shape = None if shape is None else checks.tensor_shape(shape)
        coords, needed = checks.coordinates(coords, shape)
        values = _one_each(values, coords)
        axes = Axes.of(shape or checks.tensor_shape(needed), modes, labels)
        self._adopt(*_canonical(coords, values, axes.shape, needed, absent), axes, absent)

    @classmethod
    def from_sorted(cls, coords: np.ndarray, values: np.ndarray, axes: Axes, absent: Absent) -> SparseTensor:
        """Take arrays that are already canonical, after a check. Large ones that map a file are not copied."""
        tensor = cls.__new__(cls)
        tensor._take_sorted(coords, values, axes, absent)
        return tensor

    def _take_sorted(self, coords: np.ndarray, values: np.ndarray, axes: Axes, absent: Absent) -> None:
        (coords, values), file = secured([coords, values])
        _check_sorted(coords, values, axes.shape)
        self._adopt(coords, values, axes, absent, file)

    def _adopt(
        self, coords: np.ndarray, values: np.ndarray, axes: Axes, absent: Absent, file: MappedFile | None = None
    ) -> None:
        """Every change comes through here, so nothing that was prepared outlives what it was made from."""
        if absent not in ("zero", "missing"):
            raise ValueError(f"absent must be 'zero' or 'missing', not {absent!r}")
        if axes.kept != axes.shape:
            raise ValueError(f"a tensor of shape {axes.shape} cannot take labels for {axes.kept} rows")
        self._coords, self._values, self._file = coords, values, file
        self._axes, self._absent = axes, absent
        #: The last plan's sorted copies and statistics, which other ranks and starts reuse.
        self.prepared: dict[Any, Any] = {}

    def _rebuild(self, values: np.ndarray, axes: Axes, absent: Absent) -> None:
        coords, needed = checks.coordinates(self.coords, axes.shape)
        self._adopt(*_canonical(coords, values, axes.shape, needed, absent), axes, absent)

    def check_file(self) -> None:
        """Raise ValueError if the arrays map a file that has been written into since they were checked."""
        if self._file is not None:
            self._file.check()

    @property
    def coords(self) -> np.ndarray:
        self.check_file()
        return self._coords

    @coords.setter
    def coords(self, _: Any) -> None:
        # Sorting them would move the values, and a following `X.values = ...` would land in the wrong cells.
        raise AttributeError("coords cannot be assigned: make a new SparseTensor(coords, values, shape)")

    @property
    def values(self) -> np.ndarray:
        self.check_file()
        return self._values

    @values.setter
    def values(self, values: Any) -> None:
        self._rebuild(_one_each(values, self._coords), self.axes, self.absent)

    @property
    def absent(self) -> Absent:
        return self._absent

    @absent.setter
    def absent(self, absent: Absent) -> None:
        self._rebuild(self.values, self.axes, absent)

    @property
    def axes(self) -> Axes:
        return self._axes

    @axes.setter
    def axes(self, axes: Axes) -> None:
        if not isinstance(axes, Axes):
            raise TypeError(f"axes must be those of another tensor, not {type(axes).__name__}")
        if axes.shape == self.shape:
            self._adopt(self._coords, self._values, axes, self.absent, self._file)
        else:
            self._rebuild(self.values, axes, self.absent)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.axes.shape

    @property
    def modes(self) -> tuple[str, ...] | None:
        return self.axes.names

    @property
    def labels(self) -> tuple[np.ndarray | None, ...]:
        return self.axes.labels

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nnz(self) -> int:
        return len(self._values)

    @property
    def dtype(self) -> np.dtype:
        return self._values.dtype

    def norm(self) -> float:
        """The Frobenius norm."""
        scale = safe_scale(peak(self.values), self.dtype)
        parts = (self.values[part] / scale for part in spans(self.nnz, STEP))
        return scale * math.sqrt(sum(inner(part, part) for part in parts))

    def to_dense(self) -> np.ndarray:
        """The whole array, with NaN in the cells that are missing."""
        memory.require(math.prod(self.shape) * self.dtype.itemsize, memory.budget(None), "the dense array")
        dense = np.full(self.shape, np.nan if self.absent == "missing" else 0, self.dtype)
        dense[tuple(self.coords.T)] = self.values
        return dense

    def __getstate__(self) -> dict[str, Any]:
        public = {name: value for name, value in vars(self).items() if name not in _PRIVATE}
        return public | {name: getattr(self, name) for name in _PARTS}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A deep copy or a pickle brings writable arrays, which others may hold."""
        vars(self).update({name: value for name, value in state.items() if name not in _PARTS})
        self._take_sorted(*(state[name] for name in _PARTS))

    def __copy__(self) -> SparseTensor:
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self), prepared={})
        return twin

    def __repr__(self) -> str:
        return f"SparseTensor(shape={self.shape}, nnz={self.nnz}, dtype={self.dtype}, absent={self.absent!r})"


def sparse_of(data: Any) -> SparseTensor:
    """A sparse tensor as it is, or the cells of a dense one that are not zero or, if some are missing, known."""
    if isinstance(data, SparseTensor):
        return data
    array = Source(data).whole()
    missing = bool(np.isnan(array).any())
    listed = ~np.isnan(array) if missing else array != 0
    return SparseTensor(np.argwhere(listed), array[listed], array.shape, absent="missing" if missing else "zero")


def _one_each(values: Any, coords: np.ndarray) -> np.ndarray:
    values = plain(values)
    if values.shape != (len(coords),):
        raise ValueError(f"there are {len(coords)} coordinates, but values has shape {values.shape}")
    return values


def _check_sorted(coords: np.ndarray, values: np.ndarray, shape: Sequence[int]) -> None:
    if coords.dtype != index_dtype(max(shape)) or values.dtype != checks.working_dtype(values.dtype):
        raise ValueError(f"the types {coords.dtype} and {values.dtype} are not those of a canonical tensor")
    if coords.shape != (values.size, len(shape)) or values.ndim != 1:
        raise ValueError(f"coords of shape {coords.shape} do not go with values of shape {values.shape}")
    for part in spans(len(values), STEP):
        window = checks.coordinates(coords[part.start : part.stop + 1], shape)[0]
        ascending = np.zeros(len(window) - 1, bool)
        for column in window.T[::-1]:
            ascending = (column[1:] > column[:-1]) | ((column[1:] == column[:-1]) & ascending)
        if not ascending.all() or not np.isfinite(values[part]).all():
            raise ValueError("the entries are not sorted, distinct and finite")


def _canonical(
    coords: np.ndarray, values: np.ndarray, shape: Sequence[int], needed: Sequence[int], absent: str
) -> tuple[np.ndarray, np.ndarray]:
    """Sorted, distinct cells with finite values, in sealed arrays."""
    dtype = checks.working_dtype(values.dtype)
    if absent == "missing" and np.isnan(values).any():
        coords, values = coords[~np.isnan(values)], values[~np.isnan(values)]
    with Threads(cores()) as threads:
        order = sort_order(list(coords.T), [max(length, 1) for length in needed], threads)
        coords = take(coords, order, index_dtype(max(shape)), threads)
        values = take(values, order, dtype, threads)
    del order
    # Sum repeats and drop zeros in place, a stretch of whole runs at a time.
    heads, kept, start = np.append(run_heads(list(coords.T)), True), 0, 0
    while start < len(values):
        stop = min(start + STEP, len(values))
        stop += int(heads[stop:].argmax())
        cells, sums = coords[start:stop], values[start:stop]
        if not heads[start:stop].all():
            firsts = np.flatnonzero(heads[start:stop])
            with np.errstate(over="ignore", invalid="ignore"):
                cells, sums = cells.take(firsts, axis=0), np.add.reduceat(sums, firsts, dtype=np.float64).astype(dtype)
        _check_finite(cells, sums)
        if absent == "zero" and not sums.all():
            cells, sums = cells[sums != 0], sums[sums != 0]
        if kept + len(sums) < stop:
            coords[kept : kept + len(sums)], values[kept : kept + len(sums)] = cells, sums
        kept, start = kept + len(sums), stop
    if 2 * kept < len(values):
        return seal(coords[:kept].copy()), seal(values[:kept].copy())
    return seal(coords)[:kept], seal(values)[:kept]


def _check_finite(coords: np.ndarray, values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        entry = np.argmin(np.isfinite(values))
        cell = tuple(coords[entry].tolist())
        if np.isnan(values[entry]):
            raise ValueError(f"the value at {cell} is NaN: unknown cells need absent='missing'")
        raise ValueError(f"the value at {cell} is infinite")
