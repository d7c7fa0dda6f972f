"""The sparse tensor, in its one canonical form."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..machine import memory
from . import checks
from .axes import Axes
from .entries import Absent, Entries, check_absent, known, one_each, summed
from .inspection import checksum_of, inspect, norm_of
from .mapped import copy_into
from .sealed import MappedFile, seal, secured
from .sorting import index_dtype
from .source import Source

_PARTS = ("coords", "values", "axes", "absent")  # what a pickle holds
_PRIVATE = ("_coords", "_values", "_axes", "_absent", "_file", "prepared", "loaded")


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
        values = one_each(values, coords)
        axes = Axes.of(shape or checks.tensor_shape(needed), modes, labels)
        self._adopt(*_canonical(coords, values, axes.shape, needed, absent), axes, absent)

    @classmethod
    def from_sorted(cls, coords: np.ndarray, values: np.ndarray, axes: Axes, absent: Absent) -> SparseTensor:
        """Take arrays that are already canonical, after a check. Large ones that map a file are not copied."""
        tensor = cls.__new__(cls)
        tensor._take_sorted(coords, values, axes, absent)
        return tensor

    @classmethod
    def from_summed(cls, coords: np.ndarray, values: np.ndarray, axes: Axes, absent: Absent) -> SparseTensor:
        """Take over arrays that ``entries.summed`` has made within ``axes``, with no check and no copy."""
        tensor = cls.__new__(cls)
        tensor._adopt(seal(coords.astype(index_dtype(max(axes.shape)), copy=False)), seal(values), axes, absent)
        return tensor

    def _take_sorted(self, coords: np.ndarray, values: np.ndarray, axes: Axes, absent: Absent) -> None:
        (coords, values), file = secured([coords, values])
        findings = inspect(coords, values, axes.shape, np.asarray if file is None else file.read)
        if file is not None:
            file.findings = findings
        self._adopt(coords, values, axes, absent, file)

    def _adopt(
        self, coords: np.ndarray, values: np.ndarray, axes: Axes, absent: Absent, file: MappedFile | None = None
    ) -> None:
        """Every change comes through here, so nothing that was prepared outlives what it was made from."""
        check_absent(absent)
        if axes.kept != axes.shape:
            raise ValueError(f"a tensor of shape {axes.shape} cannot take labels for {axes.kept} rows")
        self._coords, self._values, self._file = coords, values, file
        self._axes, self._absent = axes, absent
        #: The last plan's sorted copies and statistics, which other ranks and starts reuse.
        self.prepared: dict[Any, Any] = {}
        #: Whether it is a whole file's, as read. MPI processes that have all loaded the same one share it out.
        self.loaded = False

    def _rebuild(self, values: np.ndarray, axes: Axes, absent: Absent) -> None:
        coords, needed = checks.coordinates(self.coords, axes.shape)
        self._adopt(*_canonical(coords, values, axes.shape, needed, absent), axes, absent)

    def check_file(self) -> None:
        """Raise ValueError if the arrays map a file that has been written into since they were checked."""
        if self._file is not None:
            self._file.check()

    @property
    def file(self) -> Path | None:
        """The file that the arrays map, or None if they are in memory. It may since have been deleted or replaced."""
        return None if self._file is None else self._file.path

    @property
    def checksum(self) -> int:
        """Of the coordinates and values. That of a mapped tensor is known without reading it again."""
        self.check_file()
        return checksum_of(self._coords, self._values) if self._file is None else self._file.findings.checksum

    def run(self, start: int, stop: int, out: Entries | None = None) -> Entries:
        """The coordinates and values of the entries ``start:stop``, leaving no page of a mapped file resident.

        They are copied to the start of the two arrays ``out``, if given. Otherwise they must not be changed.
        Several threads may read at once.
        """
        coords, values = self.coords[start:stop], self._values[start:stop]
        if out is not None:
            out = out[0][: len(values)], out[1][: len(values)]
        if self._file is None:
            return (coords, values) if out is None else (copy_into(out[0], coords), copy_into(out[1], values))
        run = self._file.read(coords, out and out[0]), self._file.read(values, out and out[1])
        self.check_file()
        return run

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
        self._rebuild(one_each(values, self._coords), self.axes, self.absent)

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
        self.check_file()
        return norm_of(self._coords, self._values) if self._file is None else self._file.findings.norm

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


def _canonical(
    coords: np.ndarray, values: np.ndarray, shape: Sequence[int], needed: Sequence[int], absent: str
) -> Entries:
    """Sorted, distinct cells with finite values, in sealed arrays."""
    checks.working_dtype(values.dtype)
    coords, values = summed(*known(coords, values, absent), needed, index_dtype(max(shape)), absent)
    return seal(coords), seal(values)
