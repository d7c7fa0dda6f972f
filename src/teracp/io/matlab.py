"""MATLAB files, v5 and v7.3: plain arrays, and Tensor Toolbox's ``tensor`` and ``sptensor`` objects."""

from __future__ import annotations

import zlib
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..core.source import Source
from ..core.tensor import SparseTensor
from .arrays import choose, open_hdf5
from .atomic import replacing


class _Reversed:
    """A v7.3 array, read lazily: HDF5 holds it with its axes reversed."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self.shape, self.dtype = dataset, dataset.shape[::-1], dataset.dtype
        self.chunks, self.storage_order = (dataset.chunks and dataset.chunks[::-1], tuple(range(dataset.ndim))[::-1])

    def __getitem__(self, box: Any) -> np.ndarray:
        box = () if box is ... else box if isinstance(box, tuple) else (box,)
        return self._dataset[(*box, *[slice(None)] * (len(self.shape) - len(box)))[::-1]].T

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)


def _variables(path: Path) -> dict[str, Any]:
    """Numeric arrays, and objects as dicts of their fields."""
    from scipy.io import loadmat, matlab

    try:
        stored = loadmat(path, appendmat=False)
    except NotImplementedError:  # v7.3
        items = {name: item for name, item in open_hdf5(path).items() if not name.startswith("#")}
        arrays = {
            n: _Reversed(item)
            for n, item in items.items()
            if hasattr(item, "ndim") and item.attrs.get("MATLAB_class") != b"char"
        }
        groups = {
            n: {key: _Reversed(f) for key, f in item.items() if hasattr(f, "ndim")}
            for n, item in items.items()
            if hasattr(item, "items")
        }
        return arrays | groups
    except (ValueError, TypeError, IndexError, OSError, zlib.error, matlab.MatReadError) as error:
        raise ValueError(f"cannot read {path} as a MATLAB file: {error}") from None
    found = {name: item for name, item in stored.items() if hasattr(item, "dtype") and not name.startswith("__")}
    return {
        n: {key: item[key].item() for key in item.dtype.names} if item.dtype.names and item.size == 1 else item
        for n, item in found.items()
    }


def _order(item: Any) -> int:
    if isinstance(item, dict):
        return (
            int(np.prod(item["size"].shape))
            if {"subs", "vals", "size"} <= set(item) or {"data", "size"} <= set(item)
            else -1
        )
    if item.dtype.kind not in "biufc":
        return -1
    return len(item.shape) if len(item.shape) > 2 or min(item.shape, default=0) > 1 else 1


def read(path: Path, variable: str | None = None, absent: Literal["zero", "missing"] = "zero") -> Any:
    variables = _variables(path)
    item = variables[choose({n: _order(item) for n, item in variables.items() if _order(item) >= 0}, variable, path)]
    if hasattr(item, "tocoo"):
        return SparseTensor(np.transpose(item.tocoo().coords), item.tocoo().data, item.shape, absent=absent)
    # MATLAB stores small whole numbers in small types, in which they would overflow.
    shape = np.asarray(item["size"], np.int64).ravel().tolist() if isinstance(item, dict) else item.shape
    if isinstance(item, dict) and "subs" in item:
        return SparseTensor(
            np.asarray(item["subs"], np.int64) - 1, np.asarray(item["vals"]).ravel(), shape, absent=absent
        )
    if absent != "zero":
        raise ValueError(f"{path} holds a dense array, which lists every cell: mark missing ones with NaN")
    array = item["data"] if isinstance(item, dict) else item
    return array if tuple(array.shape) == tuple(shape) else np.asarray(array).reshape(shape, order="F")


def write(data: Any, path: Path) -> None:
    """The variable X: an array, or an ``sptensor``."""
    from scipy.io import matlab, savemat

    if isinstance(data, SparseTensor):
        fields = np.empty((1, 1), [("subs", object), ("vals", object), ("size", object)])
        fields[0, 0] = (data.coords + 1.0, data.values[:, None].astype(np.float64), np.array([data.shape], np.float64))
        value, size = matlab.MatlabObject(fields, "sptensor"), 8 * data.nnz * (data.ndim + 1)
    else:
        value, size = None, Source(data).size * Source(data).dtype.itemsize
    if size >= 2**31 or max(data.shape) > 2**53:
        raise ValueError("a .mat file holds at most 2 GB, and indices below 2^53: use .npy or .tcs")
    with replacing(path) as file:
        savemat(file, {"X": Source(data).whole() if value is None else value})
