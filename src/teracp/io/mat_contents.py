"""What a MATLAB file holds, as one tree for v5 and v7.3.

A struct or an object is a dict, a cell array a ``Cells``, an array of structs a ``Structs``, and text a str, or a
``Cells`` of its rows. Arrays of numbers have ``shape`` and ``dtype``.
What is none of those, such as a function, is None.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np

from . import mat_tags

V5, V73 = 1, 2  # as SciPy numbers the formats
NUMBER_CLASSES = (
    "double",
    "single",
    "logical",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)


class Cells(list[Any]):
    """In MATLAB's order, by columns."""


class Structs(list[Any]):
    """In MATLAB's order, by columns."""


def version(path: Path) -> int:
    from scipy.io import matlab

    with open(path, "rb") as file:
        try:
            return matlab.matfile_version(file)[0]
        except (ValueError, IndexError, matlab.MatReadError):
            raise ValueError(f"{path} is not a MATLAB file, or is damaged") from None


def contents(path: Path) -> dict[str, Any]:
    """The variables. Those of a v7.3 file are read only when they are used."""
    from scipy.io import loadmat

    if version(path) == V73:
        from .hdf5 import open_file

        return {name: _of_hdf5(item) for name, item in open_file(path).items() if not name.startswith("#")}
    if version(path) == V5:
        mat_tags.check(path)
    variables = loadmat(path, appendmat=False)
    return {name: _of_v5(item) for name, item in variables.items() if not name.startswith("__")}


def _of_v5(item: Any) -> Any:
    from scipy.io import matlab

    if isinstance(item, matlab.MatlabOpaque | matlab.MatlabFunction) or not hasattr(item, "dtype"):
        return None
    if item.dtype.names:
        records = item.ravel(order="F")
        return _structs([{key: _of_v5(record[key]) for key in item.dtype.names} for record in records])
    if item.dtype.kind == "O":
        return Cells(map(_of_v5, item.ravel(order="F")))
    if item.dtype.kind == "U":
        return _text(item.ravel().tolist())
    return item


def _text(rows: list[str]) -> Any:
    """A matrix of characters pads its rows with blanks."""
    return Cells(row.rstrip() for row in rows) if len(rows) > 1 else "".join(rows)


def _structs(records: list[dict[str, Any]]) -> Any:
    return records[0] if len(records) == 1 else Structs(records)


def _class_of(item: Any) -> str:
    return np.ravel(item.attrs.get("MATLAB_class", "")).astype(str)[0]


def _of_hdf5(item: Any) -> Any:
    if "MATLAB_sparse" in item.attrs:
        return _SparseColumns(item)
    if hasattr(item, "items"):
        return _group(item)
    if item.attrs.get("MATLAB_empty"):  # what it holds is its size
        return np.empty((0, 0))
    if item.dtype.kind == "O":
        return Cells(_of_hdf5(item.file[reference]) for reference in item[...].ravel())
    if _class_of(item) == "char":
        return _text([row.tobytes().decode("utf-16-le", "replace") for row in np.asarray(item[...].T, "<u2")])
    return _Reversed(item) if _class_of(item) in ("", *NUMBER_CLASSES) else None


def _group(group: Any) -> Any:
    """In an array of structs, each field is a list of references that has no class of its own."""
    if _class_of(group) == "function_handle":
        return None
    fields = {name: _of_hdf5(item) for name, item in group.items()}
    if fields and all(isinstance(field, Cells) and not _class_of(group[name]) for name, field in fields.items()):
        return _structs([dict(zip(fields, values)) for values in zip(*fields.values())])
    return fields


class _Reversed:
    """A v7.3 array, read lazily: HDF5 holds it with its axes reversed."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self.shape = dataset.shape[::-1]
        self.ndim = dataset.ndim
        self.size = math.prod(self.shape)
        self.dtype = np.dtype(complex) if dataset.dtype.names == ("real", "imag") else dataset.dtype
        self.chunks = dataset.chunks and dataset.chunks[::-1]
        self.storage_order = tuple(range(dataset.ndim))[::-1]
        self.filename = dataset.file.filename

    def __getitem__(self, box: Any) -> np.ndarray:
        box = () if box is ... else box if isinstance(box, tuple) else (box,)
        return self._dataset[(*box, *[slice(None)] * (len(self.shape) - len(box)))[::-1]].T

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)


class _SparseColumns:
    """A v7.3 sparse matrix, in compressed columns. One of zeros has no ``data`` and no ``ir``."""

    def __init__(self, group: Any) -> None:
        self._group = group
        self.shape = (int(np.ravel(group.attrs["MATLAB_sparse"])[0]), group["jc"].size - 1)
        self.dtype = _Reversed(group["data"]).dtype if "data" in group else np.dtype(float)

    def tocsc(self) -> Any:
        from scipy.sparse import csc_array

        values, rows, starts = (np.ravel(self._group.get(name, [])) for name in ("data", "ir", "jc"))
        return csc_array((values, rows.astype(np.int64), starts.astype(np.int64)), self.shape)
