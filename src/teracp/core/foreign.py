"""Other libraries' tensors as ours. Each is recognised by its attributes, so none of them is imported."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from ..machine.arrays import adopt, plain
from . import checks
from .axes import Axes
from .tensor import SparseTensor


def is_table(data: Any) -> bool:
    return hasattr(data, "columns") and not hasattr(data, "dims")  # an xarray may have a mode of that name


def as_tensor(data: Any, absent: Literal["zero", "missing"] = "zero") -> tuple[Any, Axes]:
    """A SparseTensor, an array or a lazy source, and its axes. ``absent`` is for another library's sparse array."""
    if isinstance(data, SparseTensor):
        return data, data.axes
    if isinstance(data, str | bytes) or hasattr(data, "__fspath__"):
        raise TypeError("expected a tensor, not a file name: read the file with teracp.load first")
    if is_table(data):
        raise TypeError("expected a tensor, not a table: make one with teracp.load(table, modes=[...])")
    names, labels = None, None
    if hasattr(data, "dims") and hasattr(data, "variable"):  # xarray: its variable slices without loading
        names, labels = data.dims, [data[dim].values if dim in data.coords else None for dim in data.dims]
        data = data.data if hasattr(data.variable._data, "nnz") else data.variable
    if cells := _listed_cells(data):
        tensor = SparseTensor(*cells, data.shape, absent=absent, modes=names, labels=labels)
        return tensor, tensor.axes
    data = adopt(data.data if hasattr(data, "ttv") else data)  # that is pyttb's tensor
    if not all(hasattr(data, name) for name in ("shape", "dtype", "__getitem__")):
        data = np.asarray(data)
    checks.working_dtype(data.dtype)
    return data, Axes.of(checks.tensor_shape(data.shape), names, labels)


def _listed_cells(data: Any) -> tuple[Any, Any] | None:
    """The coordinates and values of a sparse array."""
    if hasattr(data, "asformat"):  # SciPy and pydata/sparse
        if getattr(data, "fill_value", 0) != 0:
            raise ValueError(f"a sparse array's fill value must be 0, not {data.fill_value}")
        data = data.asformat("coo")
        return np.transpose([plain(column) for column in data.coords]), data.data
    if hasattr(data, "subs") and hasattr(data, "vals"):  # pyttb
        return data.subs, np.ravel(data.vals)
    if "sparse" in str(getattr(data, "layout", "")):  # PyTorch
        data = data.detach().to_sparse_coo().coalesce()
        return data.indices().T, data.values()
    return None
